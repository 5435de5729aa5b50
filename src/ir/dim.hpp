#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "base/tensor.hpp"

namespace cuboid {

// An integer that may depend on the input's shape: a polynomial over symbols and over floor
// divisions, minima and maxima of such polynomials. It is kept in a normal form, so that == holds
// for most spellings of one value. Symbols are numbered from 0 and are at least 1.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  static Dim symbol(int index);

  bool is_constant() const { return terms_ == nullptr; }
  int64_t value() const;  // of a constant
  std::optional<int> as_symbol() const;
  // Bounds over all values of the symbols; empty when none is known.
  std::optional<int64_t> lower_bound() const;
  std::optional<int64_t> upper_bound() const;
  bool is_multiple_of(int64_t factor) const;  // provably
  int complexity() const;                     // 0 for a constant; picks the plainer of two equals

  // Fails on overflow or division by zero.
  int64_t evaluate(std::span<const int64_t> symbols) const;
  std::string to_text(std::span<const std::string> symbol_names = {}) const;

  // Of a dim that is neither a constant nor a symbol: its last operation, and that one's arguments.
  enum class Operation : uint8_t { kAdd, kMultiply, kFloorDiv, kMin, kMax };
  std::tuple<Operation, Dim, Dim> outermost() const;

  // A postfix program, which engine files store. decode() fails on a malformed one, or one that
  // names a symbol from `symbol_count` on.
  std::vector<int64_t> encode() const;
  static Dim decode(std::span<const int64_t> code, int symbol_count);

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim floor_div(const Dim& a, const Dim& b);  // cancels common factors: 6ab / 2a is 3b
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);

  struct Terms;

 private:
  int64_t constant_;
  std::shared_ptr<const Terms> terms_;
};

Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim ceil_div(const Dim& a, const Dim& b);
Dim floor_mod(const Dim& a, const Dim& b);
// Which of two spellings of one value to keep. The order of the arguments does not matter.
Dim plainer(const Dim& a, const Dim& b);

using Shape = std::vector<Dim>;

Shape to_shape(std::span<const int64_t> extents);
bool is_static(const Shape& shape);
Dim element_count(const Shape& shape);
Extents evaluate(const Shape& shape, std::span<const int64_t> symbols);
std::string to_text(const Shape& shape, std::span<const std::string> symbol_names = {});

}  // namespace cuboid
