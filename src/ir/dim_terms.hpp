#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "ir/dim.hpp"

// The inside of a Dim, for the dim*.cpp files alone.
namespace cuboid::dims {

// Holds a value for certain. Ends are integers that a double holds exactly, or infinite.
struct Interval {
  double low = 0;
  double high = 0;
};

// What a polynomial cannot express: a symbol, or a function of two dims.
struct Atom {
  enum class Kind : uint8_t { kSymbol, kFloorDiv, kMin, kMax };
  Kind kind = Kind::kSymbol;
  int symbol = 0;
  Dim left;
  Dim right;
  Interval range;
  int complexity = 1;
};

using Factor = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 1;
  std::vector<Factor> factors;  // sorted; none in the constant term
};

int compare(const Atom& a, const Atom& b);
int compare(const Dim& a, const Dim& b);

// Sorts the terms and gathers those with equal factors.
Dim sum_of(std::vector<Term> terms);
// An atom exactly as given, with no simplification.
Dim atom(Atom::Kind kind, const Dim& left, const Dim& right);
// The atom that is the term's only factor, or null.
const Atom* lone_atom(const Term& term);

// From the atoms' ranges alone: quick, but blind to what the terms have in common.
Interval rough_range(const Dim& dim);
Interval range_of(const Atom& atom);
// Whether a <= b for all values of the symbols, as far as the bounds can tell.
bool is_at_most(const Dim& a, const Dim& b);
// Small enough that a product of two coefficients cannot overflow.
bool has_small_coefficients(const Dim& dim);

int64_t floor_quotient(int64_t a, int64_t b);

}  // namespace cuboid::dims

namespace cuboid {

struct Dim::Terms {
  std::vector<dims::Term> list;  // highest degree first; without the constant
  int complexity = 0;

  static Dim make(std::vector<dims::Term> sorted, int64_t constant);
  static std::span<const dims::Term> of(const Dim& dim) {
    if (dim.terms_ == nullptr) return {};
    return dim.terms_->list;
  }
  static int64_t constant_of(const Dim& dim) { return dim.constant_; }
  static Dim with_constant(Dim dim, int64_t constant) {
    dim.constant_ = constant;
    return dim;
  }
};

}  // namespace cuboid

namespace cuboid::dims {

inline std::span<const Term> terms_of(const Dim& dim) { return Dim::Terms::of(dim); }
inline int64_t constant_of(const Dim& dim) { return Dim::Terms::constant_of(dim); }
inline Dim without_constant(const Dim& dim) { return Dim::Terms::with_constant(dim, 0); }
inline Dim without_term(const Dim& dim, const Term& term) { return dim - sum_of({term}); }
std::vector<Term> all_terms(const Dim& dim);  // a constant other than 0 comes last

}  // namespace cuboid::dims
