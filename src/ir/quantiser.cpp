#include "ir/quantiser.hpp"

#include <cmath>

namespace cuboid {

std::optional<QuantiserEnd> quantiser_end(const Expr& expr) {
  using enum ScalarOp;
  if (expr.empty() || expr.code.back().op != kCast || !is_level(expr.type())) return std::nullopt;
  int at = expr.code.back().arguments[0];
  // Steps back over `op` of something and a constant.
  const auto constant_of = [&](ScalarOp op) -> std::optional<double> {
    const Instruction& step = expr.code[at];
    if (step.op != op || step.type != DType::kF32 || expr.code[step.arguments[1]].op != kConstant)
      return std::nullopt;
    at = step.arguments[0];
    return expr.code[step.arguments[1]].real;
  };
  const double lowest = expr.type() == DType::kI8 ? INT8_MIN : 0;
  if (constant_of(kMin) != lowest + UINT8_MAX || constant_of(kMax) != lowest) return std::nullopt;
  QuantiserEnd end;
  const std::optional<double> zero_point = constant_of(kAdd);
  if (!zero_point || *zero_point != std::trunc(*zero_point) || expr.code[at].op != kRound)
    return std::nullopt;
  end.zero_point = *zero_point;
  end.unscaled = end.unrounded = at = expr.code[at].arguments[0];
  if (const std::optional<double> scale = constant_of(kDiv); scale > 1e-20 && scale < 1e20) {
    end.unscaled = at;
    end.scale = *scale;
  }
  return end;
}

}  // namespace cuboid
