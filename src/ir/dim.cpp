// Polynomial arithmetic on dims, and shapes.
#include "ir/dim.hpp"

#include <algorithm>
#include <iterator>

#include "base/checked.hpp"
#include "ir/dim_terms.hpp"

namespace cuboid {
namespace {

// Far above what networks produce. It bounds the time and the recursion that a damaged file costs.
constexpr int64_t kMaxComplexity = 8192;

void check_complexity(int64_t complexity) {
  if (complexity > kMaxComplexity) {
    fail(ErrorKind::kUnsupported,
         "a size depends on the input's shape through more than {} operations; pin the shape with "
         "--shape",
         kMaxComplexity);
  }
}

template <typename T>
int order(T a, T b) {
  return static_cast<int>(a > b) - static_cast<int>(a < b);
}

// Graded lexicographic, so that multiplying keeps the order, as polynomial division needs.
int compare_factors(const dims::Term& a, const dims::Term& b) {
  if (a.factors.size() != b.factors.size()) return order(b.factors.size(), a.factors.size());
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const int result = dims::compare(*a.factors[i], *b.factors[i])) return result;
  }
  return 0;
}

dims::Term product_of(const dims::Term& a, const dims::Term& b) {
  dims::Term product{.coefficient = checked_multiply(a.coefficient, b.coefficient)};
  std::merge(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
             std::back_inserter(product.factors),
             [](const dims::Factor& x, const dims::Factor& y) { return compare(*x, *y) < 0; });
  return product;
}

Dim dim_of(dims::Atom atom) {
  atom.range = dims::range_of(atom);
  return Dim::Terms::make({{.factors = {std::make_shared<const dims::Atom>(std::move(atom))}}}, 0);
}

int64_t evaluate_atom(const dims::Atom& atom, std::span<const int64_t> symbols) {
  using Kind = dims::Atom::Kind;
  if (atom.kind == Kind::kSymbol) {
    if (static_cast<size_t>(atom.symbol) >= symbols.size()) {
      fail("a size depends on symbol {}, but only {} have values", atom.symbol, symbols.size());
    }
    return symbols[atom.symbol];
  }
  const int64_t left = atom.left.evaluate(symbols);
  const int64_t right = atom.right.evaluate(symbols);
  if (atom.kind == Kind::kFloorDiv) return dims::floor_quotient(left, right);
  return atom.kind == Kind::kMin ? std::min(left, right) : std::max(left, right);
}

}  // namespace

namespace dims {

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);
  if (a.kind == Atom::Kind::kSymbol) return order(a.symbol, b.symbol);
  if (a.complexity != b.complexity) return order(a.complexity, b.complexity);
  if (const int result = compare(a.left, b.left)) return result;
  return compare(a.right, b.right);
}

int compare(const Dim& a, const Dim& b) {
  const auto left = terms_of(a);
  const auto right = terms_of(b);
  if (left.size() != right.size()) return order(right.size(), left.size());
  for (size_t i = 0; i < left.size() && left.data() != right.data(); ++i) {
    if (const int result = compare_factors(left[i], right[i])) return result;
    if (const int result = order(left[i].coefficient, right[i].coefficient)) return result;
  }
  return order(constant_of(a), constant_of(b));
}

Dim sum_of(std::vector<Term> terms) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  std::vector<Term> gathered;
  int64_t constant = 0;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!gathered.empty() && compare_factors(gathered.back(), term) == 0) {
      gathered.back().coefficient = checked_add(gathered.back().coefficient, term.coefficient);
    } else {
      gathered.push_back(std::move(term));
    }
  }
  std::erase_if(gathered, [](const Term& term) { return term.coefficient == 0; });
  return Dim::Terms::make(std::move(gathered), constant);
}

Dim atom(Atom::Kind kind, const Dim& left, const Dim& right) {
  return dim_of({.kind = kind,
                 .left = left,
                 .right = right,
                 .complexity = 2 + left.complexity() + right.complexity()});
}

const Atom* lone_atom(const Term& term) {
  return term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

std::vector<Term> all_terms(const Dim& dim) {
  std::vector<Term> terms(terms_of(dim).begin(), terms_of(dim).end());
  if (constant_of(dim) != 0) terms.push_back({.coefficient = constant_of(dim)});
  return terms;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0) fail("a size is divided by zero");
  if (b == -1) return checked_multiply(a, -1);
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return (a / b) - (rounded_up ? 1 : 0);
}

}  // namespace dims

Dim Dim::Terms::make(std::vector<dims::Term> sorted, int64_t constant) {
  Dim dim(constant);
  if (sorted.empty()) return dim;
  int64_t complexity = 0;
  for (const dims::Term& term : sorted) {
    // So that every coefficient can be negated.
    if (term.coefficient == INT64_MIN) fail("a size overflows 64 bits");
    complexity += term.coefficient == 1 ? 0 : 1;
    for (const dims::Factor& factor : term.factors) complexity += factor->complexity;
  }
  check_complexity(complexity);
  dim.terms_ = std::make_shared<const Terms>(
      Terms{.list = std::move(sorted), .complexity = static_cast<int>(complexity)});
  return dim;
}

Dim Dim::symbol(int index) {
  expect(index >= 0, "symbols are numbered from 0");
  return dim_of({.symbol = index});
}

int64_t Dim::value() const {
  expect(is_constant(), "only a constant dim has a value");
  return constant_;
}

std::optional<int> Dim::as_symbol() const {
  if (complexity() != 1) return std::nullopt;
  return terms_->list[0].factors[0]->symbol;
}

bool Dim::is_multiple_of(int64_t factor) const {
  if (factor == 0) return *this == 0;
  if (factor == 1 || factor == -1) return true;
  for (const dims::Term& term : dims::terms_of(*this)) {
    if (term.coefficient % factor != 0) return false;
  }
  return constant_ % factor == 0;
}

int Dim::complexity() const {
  if (is_constant()) return 0;
  return terms_->complexity + (constant_ == 0 ? 0 : 1);
}

int64_t Dim::evaluate(std::span<const int64_t> symbols) const {
  int64_t sum = constant_;
  for (const dims::Term& term : dims::terms_of(*this)) {
    int64_t product = term.coefficient;
    for (const dims::Factor& factor : term.factors) {
      product = checked_multiply(product, evaluate_atom(*factor, symbols));
    }
    sum = checked_add(sum, product);
  }
  return sum;
}

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || dims::compare(a, b) == 0);
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) {
    return Dim::Terms::with_constant(a.is_constant() ? b : a,
                                     checked_add(a.constant_, b.constant_));
  }
  std::vector<dims::Term> terms = dims::all_terms(a);
  for (dims::Term& term : dims::all_terms(b)) terms.push_back(std::move(term));
  return dims::sum_of(std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant_, b.constant_);
  if (a == 1) return b;
  if (b == 1) return a;
  const std::vector<dims::Term> left = dims::all_terms(a);
  const std::vector<dims::Term> right = dims::all_terms(b);
  check_complexity(static_cast<int64_t>(left.size() * right.size()));
  std::vector<dims::Term> terms;
  for (const dims::Term& x : left) {
    for (const dims::Term& y : right) terms.push_back(product_of(x, y));
  }
  return dims::sum_of(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim plainer(const Dim& a, const Dim& b) {
  if (a.complexity() != b.complexity()) return a.complexity() < b.complexity() ? a : b;
  return dims::compare(a, b) <= 0 ? a : b;
}

Shape to_shape(std::span<const int64_t> extents) { return {extents.begin(), extents.end()}; }

bool is_static(const Shape& shape) {
  return std::all_of(shape.begin(), shape.end(), [](const Dim& dim) { return dim.is_constant(); });
}

Dim element_count(const Shape& shape) {
  Dim count = 1;
  for (const Dim& dim : shape) count = count * dim;
  return count;
}

Extents evaluate(const Shape& shape, std::span<const int64_t> symbols) {
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& dim : shape) extents.push_back(dim.evaluate(symbols));
  return extents;
}

}  // namespace cuboid
