// Division, minimum and maximum, each with the identities that keep its result small.
#include <algorithm>
#include <numeric>

#include "base/checked.hpp"
#include "ir/dim_terms.hpp"

namespace cuboid {
namespace dims {
namespace {

using Kind = Atom::Kind;

// A dim seen as the larger or the smaller of two: x + 2 * min(a, b) is min(x + 2a, x + 2b).
struct Branches {
  Kind kind;
  Dim first;
  Dim second;
};

std::optional<Branches> branches_at(const Dim& dim, const Term& term) {
  const Atom* atom = lone_atom(term);
  if (atom == nullptr || (atom->kind != Kind::kMin && atom->kind != Kind::kMax)) return {};
  if (!has_small_coefficients(dim) || !has_small_coefficients(atom->left) ||
      !has_small_coefficients(atom->right)) {
    return {};
  }
  const Dim rest = without_term(dim, term);
  const bool larger = (atom->kind == Kind::kMax) == (term.coefficient > 0);
  return Branches{larger ? Kind::kMax : Kind::kMin, rest + (atom->left * term.coefficient),
                  rest + (atom->right * term.coefficient)};
}

// Whether `a` alone gives kind(a, b).
bool wins(Kind kind, const Dim& a, const Dim& b) {
  return kind == Kind::kMin ? is_at_most(a, b) : is_at_most(b, a);
}

// max(max(x, y), z) is max(x, z) when y <= z. Without this, each crop doubles a dim's size.
std::optional<Dim> without_beaten_branch(Kind kind, const Dim& dim, const Dim& rival) {
  for (const Term& term : terms_of(dim)) {
    const auto branches = branches_at(dim, term);
    if (!branches || branches->kind != kind) continue;
    if (wins(kind, rival, branches->second)) return branches->first;
    if (wins(kind, rival, branches->first)) return branches->second;
  }
  return std::nullopt;
}

Dim extreme(Kind kind, Dim a, Dim b) {
  while (auto pruned = without_beaten_branch(kind, a, b)) a = *pruned;
  while (auto pruned = without_beaten_branch(kind, b, a)) b = *pruned;
  if (wins(kind, a, b)) return a;
  if (wins(kind, b, a)) return b;
  if (compare(a, b) > 0) std::swap(a, b);
  // min(d + 1, 6) is min(d, 5) + 1.
  const Dim offset = constant_of(a);
  return atom(kind, a - offset, b - offset) + offset;
}

int64_t common_coefficient(const Dim& dim) {
  int64_t common = 0;
  for (const Term& term : terms_of(dim)) common = std::gcd(common, term.coefficient);
  return common;
}

// Exact on the terms; the constant is rounded down.
Dim divide_coefficients(const Dim& dim, int64_t divisor) {
  std::vector<Term> terms = all_terms(dim);
  for (Term& term : terms) term.coefficient = floor_quotient(term.coefficient, divisor);
  return sum_of(std::move(terms));
}

// floor((x + floor(p / m)) / k) is floor((m * x + p) / (m * k)).
std::optional<Dim> merge_nested_division(const Dim& dim, int64_t divisor) {
  if (!has_small_coefficients(dim) || !has_small_coefficients(divisor)) return std::nullopt;
  for (const Term& term : terms_of(dim)) {
    const Atom* inner = lone_atom(term);
    if (inner == nullptr || inner->kind != Kind::kFloorDiv || term.coefficient != 1) continue;
    if (!inner->right.is_constant() || !has_small_coefficients(inner->right)) continue;
    return floor_div((without_term(dim, term) * inner->right) + inner->left,
                     inner->right * divisor);
  }
  return std::nullopt;
}

// Rounding can hide which branch was taken, as in "same" padding with a stride above the window.
std::optional<Dim> divide_branches(const Dim& dim, int64_t divisor) {
  for (const Term& term : terms_of(dim)) {
    const auto branches = branches_at(dim, term);
    if (!branches) continue;
    const auto has_branches = [](const Dim& branch) {
      return std::any_of(terms_of(branch).begin(), terms_of(branch).end(),
                         [&](const Term& inner) { return branches_at(branch, inner).has_value(); });
    };
    if (has_branches(branches->first) || has_branches(branches->second)) break;
    Dim first = floor_div(branches->first, divisor);
    Dim second = floor_div(branches->second, divisor);
    if (wins(branches->kind, first, second)) return first;
    if (wins(branches->kind, second, first)) return second;
  }
  return std::nullopt;
}

// Takes a divisor of 2 or more.
Dim divide_by_constant(const Dim& dim, int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  for (const Term& term : terms_of(dim)) {
    (term.coefficient % divisor == 0 ? whole : rest).push_back(term);
  }
  Dim outside = divide_coefficients(sum_of(std::move(whole)) + constant_of(dim), divisor);
  if (rest.empty()) return outside;

  const int64_t remainder = constant_of(dim) % divisor;
  const Dim inside = sum_of(std::move(rest)) + (remainder < 0 ? remainder + divisor : remainder);
  if (terms_of(inside)[0].coefficient < 0) {
    return outside - floor_div(-inside + (divisor - 1), divisor);
  }
  if (const int64_t common = std::gcd(common_coefficient(inside), divisor); common > 1) {
    return outside + floor_div(divide_coefficients(inside, common), divisor / common);
  }
  if (const auto merged = merge_nested_division(inside, divisor)) return outside + *merged;
  if (const auto branch = divide_branches(inside, divisor)) return outside + *branch;
  const Dim quotient = atom(Kind::kFloorDiv, inside, divisor);
  const Interval range = rough_range(quotient);
  return outside + (range.low == range.high ? static_cast<int64_t>(range.low) : quotient);
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (divisor.coefficient != -1 && term.coefficient % divisor.coefficient != 0) return {};
  term.coefficient = floor_quotient(term.coefficient, divisor.coefficient);
  for (const Factor& factor : divisor.factors) {
    const auto match = std::find_if(term.factors.begin(), term.factors.end(),
                                    [&](const Factor& own) { return compare(*own, *factor) == 0; });
    if (match == term.factors.end()) return {};
    term.factors.erase(match);
  }
  return term;
}

// Long division of polynomials; empty when something remains.
std::optional<Dim> divide_exactly(Dim dim, const Dim& divisor) {
  Dim quotient;
  while (!dim.is_constant() && has_small_coefficients(dim)) {
    const auto next = divide_term(terms_of(dim)[0], terms_of(divisor)[0]);
    if (!next) return std::nullopt;
    quotient = quotient + sum_of({*next});
    dim = dim - (sum_of({*next}) * divisor);
  }
  if (dim == 0) return quotient;
  return std::nullopt;
}

Dim divide_by_polynomial(const Dim& dim, const Dim& divisor) {
  if (dim == 0) return 0;
  if (!has_small_coefficients(divisor)) return atom(Kind::kFloorDiv, dim, divisor);
  const int64_t content = std::gcd(common_coefficient(divisor), constant_of(divisor));
  if (const auto exact = divide_exactly(dim, divide_coefficients(divisor, content))) {
    return floor_div(*exact, content);
  }
  for (const Factor& factor : terms_of(divisor)[0].factors) {
    const Dim common = sum_of({{.factors = {factor}}});
    const auto left = divide_exactly(dim, common);
    const auto right = divide_exactly(divisor, common);
    if (left && right) return floor_div(*left, *right);
  }
  const int64_t common =
      std::gcd(std::gcd(common_coefficient(dim), content), constant_of(dim) % content);
  return atom(Kind::kFloorDiv, divide_coefficients(dim, common),
              divide_coefficients(divisor, common));
}

}  // namespace
}  // namespace dims

Dim floor_div(const Dim& a, const Dim& b) {
  if (!b.is_constant()) return dims::divide_by_polynomial(a, b);
  if (a.is_constant() || b == 0) return dims::floor_quotient(a.constant_, b.constant_);
  if (b.constant_ < 0) return floor_div(-a, -b);
  return b == 1 ? a : dims::divide_by_constant(a, b.constant_);
}

Dim ceil_div(const Dim& a, const Dim& b) { return -floor_div(-a, b); }
Dim floor_mod(const Dim& a, const Dim& b) { return a - (floor_div(a, b) * b); }
Dim min(const Dim& a, const Dim& b) { return dims::extreme(dims::Atom::Kind::kMin, a, b); }
Dim max(const Dim& a, const Dim& b) { return dims::extreme(dims::Atom::Kind::kMax, a, b); }

}  // namespace cuboid
