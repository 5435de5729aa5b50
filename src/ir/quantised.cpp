#include "ir/quantised.hpp"

#include <algorithm>
#include <cmath>

namespace cuboid {

Expr centring_expr(DType type, int64_t zero_point) {
  Expr expr;
  const int level = expr.cast(expr.operand(0, type), DType::kI32);
  expr.cast(expr.apply(ScalarOp::kSub, level, expr.integer(zero_point, DType::kI32)), DType::kF32);
  return expr;
}

std::optional<Levels> centred_levels(const Graph& graph, const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || node.inputs.size() != 1) return std::nullopt;
  const DType type = graph.type(node.inputs[0]).element;
  const auto zero = std::ranges::find(map->expr.code, ScalarOp::kConstant, &Instruction::op);
  if (!is_integer(type) || size_bytes(type) != 1 || zero == map->expr.code.end())
    return std::nullopt;
  const int64_t lowest = is_signed_integer(type) ? -128 : 0;
  if (zero->integer < lowest || zero->integer > lowest + 255 ||
      map->expr != centring_expr(type, zero->integer))
    return std::nullopt;
  return Levels{node.inputs[0], zero->integer};
}

std::optional<Levels> convolved_levels(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1) return std::nullopt;
  const std::optional<Levels> levels = centred_levels(graph, graph.producer(node.inputs[0]));
  const Tensor* weights = graph.constant(node.inputs[1]);
  if (!levels || weights == nullptr || weights->count() == 0 ||
      weights->count() / weights->extents()[0] > kMostIntegerDepth)
    return std::nullopt;
  const auto is_int8 = [](float w) { return w >= -128 && w <= 127 && w == std::trunc(w); };
  const auto* first = weights->data<float>();
  return std::all_of(first, first + weights->count(), is_int8) ? levels : std::nullopt;
}

}  // namespace cuboid
