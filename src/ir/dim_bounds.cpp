// What is known of a dim's value before the symbols have theirs.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/dim_terms.hpp"

namespace cuboid {
namespace dims {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Up to here a double holds sums of two integers, and floors of their quotients, exactly.
constexpr double kExactLimit = 0x1p51;
// Steps of refined_low(), which branches at every minimum and maximum.
constexpr int kRefinementSteps = 24;

// Widens an end that may have been rounded.
Interval exact(Interval range) {
  return {range.low < -kExactLimit ? -kInfinity : std::min(range.low, kExactLimit),
          range.high > kExactLimit ? kInfinity : std::max(range.high, -kExactLimit)};
}

Interval point(int64_t value) {
  return exact({static_cast<double>(value), static_cast<double>(value)});
}

Interval product(Interval a, Interval b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return exact({low, high});
}

Interval quotient(Interval a, Interval b) {
  if (b.low < 0) return {-kInfinity, kInfinity};
  const double least_divisor = std::max(b.low, 1.0);
  const double most_divisor = std::max(b.high, 1.0);
  return {std::floor(a.low / (a.low < 0 ? least_divisor : most_divisor)),
          std::floor(a.high / (a.high < 0 ? most_divisor : least_divisor))};
}

// The term to open up next: the most deeply nested, so that its parts can cancel against others.
const Term* deepest_term(const Dim& dim) {
  const Term* deepest = nullptr;
  for (const Term& term : terms_of(dim)) {
    const Atom* atom = lone_atom(term);
    if (atom == nullptr || atom->kind == Atom::Kind::kSymbol) continue;
    if (atom->kind == Atom::Kind::kFloorDiv && !atom->right.is_constant()) continue;
    if (!has_small_coefficients(atom->left) || !has_small_coefficients(atom->right)) continue;
    if (deepest == nullptr || atom->complexity > lone_atom(*deepest)->complexity) deepest = &term;
  }
  return deepest;
}

// Sees that d - d/2 is not negative, by putting what bounds an atom in its place.
double refined_low(const Dim& dim, int& steps) {
  const double rough = rough_range(dim).low;
  // A lone atom's range was refined when it was made.
  if (terms_of(dim).size() < 2 || !has_small_coefficients(dim)) return rough;
  const Term* term = deepest_term(dim);
  if (term == nullptr || --steps < 0) return rough;

  const Atom& atom = *lone_atom(*term);
  const Dim rest = without_term(dim, *term);
  const int64_t weight = term->coefficient;
  if (atom.kind == Atom::Kind::kFloorDiv) {
    // p - (k - 1) <= k * floor(p / k) <= p
    const int64_t divisor = atom.right.value();
    const Dim scaled = (rest * divisor) + ((atom.left - (weight > 0 ? divisor - 1 : 0)) * weight);
    return std::max(rough, std::ceil(refined_low(scaled, steps) / static_cast<double>(divisor)));
  }
  const double left = refined_low(rest + (atom.left * weight), steps);
  const double right = refined_low(rest + (atom.right * weight), steps);
  const bool takes_larger = (atom.kind == Atom::Kind::kMax) == (weight > 0);
  return std::max(rough, takes_larger ? std::max(left, right) : std::min(left, right));
}

double low_of(const Dim& dim) {
  int steps = kRefinementSteps;
  return refined_low(dim, steps);
}

double high_of(const Dim& dim) {
  return has_small_coefficients(dim) ? -low_of(-dim) : rough_range(dim).high;
}

std::optional<int64_t> finite(double bound) {
  if (std::isinf(bound)) return std::nullopt;
  return static_cast<int64_t>(bound);
}

}  // namespace

bool has_small_coefficients(const Dim& dim) {
  const auto is_small = [](int64_t value) { return value > -(1 << 30) && value < (1 << 30); };
  for (const Term& term : terms_of(dim)) {
    if (!is_small(term.coefficient)) return false;
  }
  return is_small(constant_of(dim));
}

Interval rough_range(const Dim& dim) {
  Interval sum = point(constant_of(dim));
  for (const Term& term : terms_of(dim)) {
    Interval range = point(term.coefficient);
    for (const Factor& factor : term.factors) range = product(range, factor->range);
    sum = exact({sum.low + range.low, sum.high + range.high});
  }
  return sum;
}

Interval range_of(const Atom& atom) {
  if (atom.kind == Atom::Kind::kSymbol) return {1, kInfinity};
  const Interval a = {low_of(atom.left), high_of(atom.left)};
  const Interval b = {low_of(atom.right), high_of(atom.right)};
  if (atom.kind == Atom::Kind::kFloorDiv) return quotient(a, b);
  if (atom.kind == Atom::Kind::kMin) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  return {std::max(a.low, b.low), std::max(a.high, b.high)};
}

bool is_at_most(const Dim& a, const Dim& b) {
  const Dim varying = without_constant(b) - without_constant(a);
  if (varying.is_constant()) return constant_of(a) <= constant_of(b);
  // Models spell "to the end" as INT64_MAX. No size comes near, so such a gap decides.
  const double gap = static_cast<double>(constant_of(b)) - static_cast<double>(constant_of(a));
  if (std::abs(gap) >= 0x1p62) return gap > 0 && has_small_coefficients(varying);
  return low_of(varying + (constant_of(b) - constant_of(a))) >= 0;
}

}  // namespace dims

std::optional<int64_t> Dim::lower_bound() const {
  return is_constant() ? constant_ : dims::finite(dims::low_of(*this));
}

std::optional<int64_t> Dim::upper_bound() const {
  return is_constant() ? constant_ : dims::finite(dims::high_of(*this));
}

}  // namespace cuboid
