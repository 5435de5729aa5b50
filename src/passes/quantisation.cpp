// Keeps the integers of a Q/DQ model where a convolution or a matrix product can multiply them.
#include <algorithm>

#include "ir/quantiser.hpp"
#include "passes/dequantised.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

// Where `axis` goes in a Reshape that leaves it whole.
std::optional<int> axis_after_reshape(const Shape& from, int axis, const Shape& to) {
  const Dim before = element_count(Shape(from.begin(), from.begin() + axis));
  for (int i = 0; i < std::ssize(to); ++i) {
    if (to[i] == from[axis] && element_count(Shape(to.begin(), to.begin() + i)) == before) return i;
  }
  return std::nullopt;
}

std::optional<Dequantised> dequantised_in_place(const Rewriter& edit, ValueId value) {
  const auto match = edit.producer<Dequantize>(value);
  if (!match || size_bytes(edit.element(match->inputs[0])) != 1) return std::nullopt;
  const Tensor* scale = edit.constant(match->inputs[1]);
  const Tensor* zero = edit.constant(match->inputs[2]);
  if (scale == nullptr || zero == nullptr || zero->count() == 0 || scale->count() == 0 ||
      zero->type() != edit.element(match->inputs[0]) ||
      edit.shape(match->inputs[0]) != edit.shape(value))
    return std::nullopt;
  for (int64_t i = 1; i < zero->count(); ++i) {
    if (zero->integer(i) != zero->integer(0)) return std::nullopt;
  }
  Dequantised result{.levels = {match->inputs[0], zero->integer(0)},
                     .scale = *scale,
                     .origin = {.names = match->origin.names}};
  if (scale->count() == 1) return result;
  const auto axis = std::ranges::find(scale->extents(), scale->count());
  if (axis == scale->extents().end()) return std::nullopt;
  result.scale_axis = static_cast<int>(axis - scale->extents().begin());
  return result;
}

// Weights are stored as integers, or as floats that are quantised in the graph.
bool is_known(const Rewriter& edit, ValueId value) {
  const auto quantize = edit.producer<Quantize>(value);
  const auto is_constant = [&](ValueId input) { return edit.constant(input) != nullptr; };
  return quantize ? std::ranges::all_of(quantize->inputs, is_constant) : is_constant(value);
}

ValueId add_centred(Rewriter& edit, const Dequantised& operand, const Origin& origin) {
  const ValueId levels = add_moved_levels(edit, operand, origin);
  return edit.add(Map{centring_expr(edit.element(levels), operand.levels.zero_point)}, {levels},
                  origin);
}

// conv((x - zx) * sx, (w - zw) * sw) == conv(x - zx, w - zw) * (sx * sw), with sw for each filter.
// A MatMul by one matrix is the same, and becomes a Conv once its weights are folded.
Replacement keep_integers(Rewriter& edit, const Node& node, int64_t fewest_channels) {
  const auto* conv = node.as<Conv>();
  const DType type = edit.result_type(node).element;
  const bool suits = conv != nullptr ? conv->groups == 1 && conv->window.size() <= kMostIntegerAxes
                                     : node.as<MatMul>() != nullptr;
  if (!suits || type == DType::kF64 || !is_static(edit.shape(node.inputs[1]))) return {};
  const Extents shape = evaluate(edit.shape(node.inputs[1]), {});
  const int filter_axis = conv != nullptr ? 0 : static_cast<int>(shape.size()) - 1;
  const int64_t filters = shape[filter_axis];
  const int64_t channels = shape[shape.size() - (conv != nullptr ? 1 : 2)];
  if (filters < fewest_channels) return {};
  const int64_t terms = element_count(shape) / filters;
  if (channels < fewest_channels && !is_large_stem(channels, terms)) return {};
  if (terms > kMostIntegerDepth || (conv == nullptr && terms != channels)) return {};
  const std::optional<Dequantised> x = dequantised(edit, node.inputs[0]);
  const std::optional<Dequantised> w = dequantised(edit, node.inputs[1]);
  if (!x || !w || x->scale_axis || w->scale_axis.value_or(filter_axis) != filter_axis ||
      !is_known(edit, w->levels.value))
    return {};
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
      edit.add(node.op, {add_centred(edit, *x, origin), add_centred(edit, *w, origin)}, origin);
  Expr expr;
  const int sum = expr.operand(0, DType::kF32);
  const int scaled = expr.cast(expr.apply(ScalarOp::kMul, sum, expr.operand(1, DType::kF32)), type);
  return {edit.add(Map{expr.simplified(scaled)}, {sums, edit.add_constant(scales)}, origin)};
}

}  // namespace

std::optional<Dequantised> dequantised(const Rewriter& edit, ValueId value, int most_moves) {
  const auto transpose = edit.producer<Transpose>(value);
  if (most_moves == 0 || (!transpose && !edit.producer<Reshape>(value)))
    return dequantised_in_place(edit, value);
  const Node& move = edit.graph().producer(value);
  std::optional<Dequantised> result = dequantised(edit, move.inputs[0], most_moves - 1);
  if (!result) return std::nullopt;
  result->moves.push_back(move.op);
  if (!result->scale_axis) return result;
  result->scale_axis = transpose ? inverse(transpose->op.permutation)[*result->scale_axis]
                                 : axis_after_reshape(edit.shape(move.inputs[0]),
                                                      *result->scale_axis, edit.shape(value));
  return result->scale_axis ? result : std::nullopt;
}

ValueId add_moved_levels(Rewriter& edit, const Dequantised& operand, const Origin& origin) {
  ValueId levels = operand.levels.value;
  for (const Op& move : operand.moves) {
    const auto* transpose = std::get_if<Transpose>(&move);
    levels = transpose != nullptr ? edit.transpose(levels, transpose->permutation, origin)
                                  : edit.reshape(levels, std::get<Reshape>(move).shape, origin);
  }
  return levels;
}

Rule keep_integer_convolutions(std::optional<int64_t> fewest_channels) {
  return [=](Rewriter& edit, const Node& node) {
    return fewest_channels ? keep_integers(edit, node, *fewest_channels) : Replacement{};
  };
}

}  // namespace cuboid::passes
