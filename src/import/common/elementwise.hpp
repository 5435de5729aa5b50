#pragma once

#include <functional>
#include <span>
#include <vector>

#include "import/common/builder.hpp"

namespace cuboid::importer {

// One element inside a Map's formula. A plain number beside it takes its type.
class Scalar {
 public:
  Scalar(Expr& expr, int index) : expr_(&expr), index_(index) {}

  int index() const { return index_; }
  DType type() const { return expr_->code[index_].type; }
  Scalar number(double value) const { return {*expr_, expr_->real(value, type())}; }
  Scalar cast(DType to) const { return to == type() ? *this : with(expr_->cast(index_, to)); }
  Scalar apply(ScalarOp op) const { return with(expr_->apply(op, index_)); }
  Scalar apply(ScalarOp op, Scalar b) const { return with(expr_->apply(op, index_, b.index_)); }
  Scalar apply(ScalarOp op, double b) const { return apply(op, number(b)); }
  Scalar select(Scalar then, Scalar otherwise) const {
    return with(expr_->apply(ScalarOp::kSelect, index_, then.index_, otherwise.index_));
  }

 private:
  Scalar with(int index) const { return {*expr_, index}; }

  Expr* expr_;
  int index_;
};

inline Scalar operator-(Scalar a) { return a.apply(ScalarOp::kNeg); }
inline Scalar operator+(Scalar a, Scalar b) { return a.apply(ScalarOp::kAdd, b); }
inline Scalar operator-(Scalar a, Scalar b) { return a.apply(ScalarOp::kSub, b); }
inline Scalar operator*(Scalar a, Scalar b) { return a.apply(ScalarOp::kMul, b); }
inline Scalar operator/(Scalar a, Scalar b) { return a.apply(ScalarOp::kDiv, b); }
inline Scalar operator<(Scalar a, Scalar b) { return a.apply(ScalarOp::kLess, b); }
inline Scalar operator<=(Scalar a, Scalar b) { return a.apply(ScalarOp::kLessEqual, b); }
inline Scalar operator+(Scalar a, double b) { return a + a.number(b); }
inline Scalar operator-(Scalar a, double b) { return a - a.number(b); }
inline Scalar operator*(Scalar a, double b) { return b == 1 ? a : a * a.number(b); }
inline Scalar operator/(Scalar a, double b) { return a / a.number(b); }
inline Scalar operator<(Scalar a, double b) { return a < a.number(b); }
inline Scalar operator>(Scalar a, double b) { return a.number(b) < a; }
inline Scalar sqrt(Scalar a) { return a.apply(ScalarOp::kSqrt); }
inline Scalar abs(Scalar a) { return a.apply(ScalarOp::kAbs); }
inline Scalar reciprocal(Scalar a) { return a.number(1) / a; }
Scalar power(Scalar base, double exponent);

// The type in which constants and statistics of `type` lose nothing: float32 for the 16-bit
// floats, and float64 for integers.
DType working_type(DType type);

// A Map over inputs that broadcast as in NumPy.
Value map_all(std::vector<Value> inputs,
              const std::function<Scalar(std::span<const Scalar>)>& formula);
Value map(Value a, const std::function<Scalar(Scalar)>& formula);
Value map(Value a, Value b, const std::function<Scalar(Scalar, Scalar)>& formula);
Value map(Value a, Value b, Value c, const std::function<Scalar(Scalar, Scalar, Scalar)>& formula);

Value unary(ScalarOp op, Value a);
Value binary(ScalarOp op, Value a, Value b);
Value cast(Value a, DType type);

inline Value operator+(Value a, Value b) { return binary(ScalarOp::kAdd, a, b); }
inline Value operator-(Value a, Value b) { return binary(ScalarOp::kSub, a, b); }
inline Value operator*(Value a, Value b) { return binary(ScalarOp::kMul, a, b); }
inline Value operator/(Value a, Value b) { return binary(ScalarOp::kDiv, a, b); }

// Whether `a` is a constant with no element other than `value`.
bool is_filled_with(Value a, double value);

}  // namespace cuboid::importer
