// Keeps the integers of a Q/DQ model where a convolution can multiply them.
#include <algorithm>

#include "ir/quantised.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

// An operand of a Conv: a Dequantize of 8 bits with one zero point, perhaps transposed.
struct Dequantised {
  Levels levels;
  Permutation permutation;
  Tensor scale;
  Origin origin;
};

std::optional<Dequantised> dequantised(const Rewriter& edit, ValueId value) {
  const auto transpose = edit.producer<Transpose>(value);
  if (transpose) value = transpose->inputs[0];
  const auto match = edit.producer<Dequantize>(value);
  if (!match || size_bytes(edit.element(match->inputs[0])) != 1) return std::nullopt;
  const Tensor* scale = edit.constant(match->inputs[1]);
  const Tensor* zero = edit.constant(match->inputs[2]);
  if (scale == nullptr || zero == nullptr || zero->count() == 0 ||
      zero->type() != edit.element(match->inputs[0]) ||
      edit.shape(match->inputs[0]) != edit.shape(value))
    return std::nullopt;
  for (int64_t i = 1; i < zero->count(); ++i) {
    if (zero->integer(i) != zero->integer(0)) return std::nullopt;
  }
  return Dequantised{{match->inputs[0], zero->integer(0)},
                     transpose ? transpose->op.permutation : identity(edit.shape(value).size()),
                     *scale,
                     {.names = match->origin.names}};
}

// Weights are stored as integers, or as floats that are quantised in the graph.
bool is_known(const Rewriter& edit, ValueId value) {
  const auto quantize = edit.producer<Quantize>(value);
  const auto is_constant = [&](ValueId input) { return edit.constant(input) != nullptr; };
  return quantize ? std::ranges::all_of(quantize->inputs, is_constant) : is_constant(value);
}

ValueId add_centred(Rewriter& edit, const Dequantised& operand, const Origin& origin) {
  const auto [levels, zero_point] = operand.levels;
  return edit.add(Map{centring_expr(edit.element(levels), zero_point)},
                  {edit.transpose(levels, operand.permutation, origin)}, origin);
}

// conv((x - zx) * sx, (w - zw) * sw) == conv(x - zx, w - zw) * (sx * sw), with sw for each filter.
Replacement keep_integers(Rewriter& edit, const Node& node, int64_t fewest_channels) {
  const auto* conv = node.as<Conv>();
  const DType type = edit.result_type(node).element;
  if (conv == nullptr || conv->groups != 1 || type == DType::kF64) return {};
  const Shape shape = edit.shape(node.inputs[1]);
  const int64_t filters = shape.front().value();
  const int64_t channels = shape.back().value();
  if (std::min(filters, channels) < fewest_channels ||
      channels * tap_count(conv->window) > kMostIntegerDepth)
    return {};
  const std::optional<Dequantised> x = dequantised(edit, node.inputs[0]);
  const std::optional<Dequantised> w = dequantised(edit, node.inputs[1]);
  if (!x || !w || x->scale.count() != 1 || !is_known(edit, w->levels.value)) return {};
  if (w->scale.count() != w->scale.extents()[w->permutation[0]]) return {};
  // Only about the middle of their range do the weights fit an int8.
  if (w->levels.zero_point != (is_signed_integer(edit.element(w->levels.value)) ? 0 : 128))
    return {};

  Extents row(shape.size(), 1);
  row.back() = filters;
  Tensor scales(DType::kF32, row);
  for (int64_t i = 0; i < filters; ++i)
    scales.set_real(i, x->scale.real(0) * w->scale.real(i % w->scale.count()));
  const Origin origin = merged(x->origin, node.origin);
  const ValueId sums =
      edit.add(*conv, {add_centred(edit, *x, origin), add_centred(edit, *w, origin)}, origin);
  Expr expr;
  const int sum = expr.operand(0, DType::kF32);
  const int scaled = expr.cast(expr.apply(ScalarOp::kMul, sum, expr.operand(1, DType::kF32)), type);
  return {edit.add(Map{expr.simplified(scaled)}, {sums, edit.add_constant(scales)}, origin)};
}

}  // namespace

Rule keep_integer_convolutions(std::optional<int64_t> fewest_channels) {
  return [=](Rewriter& edit, const Node& node) {
    return fewest_channels ? keep_integers(edit, node, *fewest_channels) : Replacement{};
  };
}

}  // namespace cuboid::passes
