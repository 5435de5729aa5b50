#pragma once

#include <optional>

#include "ir/expr.hpp"

namespace cuboid {

// The slope, if `select` is select(x < 0, x * slope, x) in float32, with a slope in (0, 1].
inline std::optional<double> leaky_slope(const Expr& expr, const Instruction& select) {
  if (select.op != ScalarOp::kSelect || select.type != DType::kF32) return std::nullopt;
  const int x = select.arguments[2];
  const Instruction& test = expr.code[select.arguments[0]];
  const Instruction& scaled = expr.code[select.arguments[1]];
  if (test.op != ScalarOp::kLess || test.arguments[0] != x || scaled.op != ScalarOp::kMul ||
      scaled.arguments[0] != x)
    return std::nullopt;
  const Instruction& zero = expr.code[test.arguments[1]];
  const Instruction& slope = expr.code[scaled.arguments[1]];
  const bool holds = zero.op == ScalarOp::kConstant && zero.real == 0 &&
                     slope.op == ScalarOp::kConstant && slope.real > 0 && slope.real <= 1;
  return holds ? std::optional(slope.real) : std::nullopt;
}

}  // namespace cuboid
