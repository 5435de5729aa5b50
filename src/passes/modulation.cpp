#include "passes/modulation.hpp"

#include <algorithm>

namespace cuboid::passes {
namespace {

// For each axis, how often a Resize repeats every entry. All are 1 if it does anything else.
Extents repeats_of_resize(const Rewriter& edit, ValueId value) {
  Extents none(edit.shape(value).size(), 1);
  const auto resize = edit.producer<Resize>(value);
  if (!resize || resize->op.interpolation != Interpolation::kNearest ||
      resize->op.coordinates != Resize::Coordinates::kAsymmetric ||
      resize->op.rounding != Resize::Rounding::kFloor)
    return none;
  Extents repeats = none;
  for (const Resize::Axis& axis : resize->op.axes) {
    const Dim& before = edit.shape(resize->inputs[0])[axis.axis];
    if (before == 0) return none;
    const Dim factor = floor_div(axis.extent, before);
    if (!factor.is_constant() || factor == 0 || factor * before != axis.extent ||
        (axis.scale != 0 && axis.scale != static_cast<double>(factor.value())))
      return none;
    repeats[axis.axis] = factor.value();
  }
  return repeats;
}

// The same, or what all parts of a Concat have in common.
Extents repeats_of(const Rewriter& edit, ValueId value) {
  const auto concat = edit.producer<Concat>(value);
  if (!concat) return repeats_of_resize(edit, value);
  Extents common = repeats_of_resize(edit, concat->inputs[0]);
  for (const ValueId part : concat->inputs) {
    const Extents own = repeats_of_resize(edit, part);
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (own[axis] != common[axis]) common[axis] = 1;
    }
  }
  common[concat->op.axis] = 1;
  return common;
}

ValueId without_repeats(Rewriter& edit, ValueId value, const Extents& repeats) {
  if (auto concat = edit.producer<Concat>(value)) {
    for (ValueId& part : concat->inputs) part = without_repeats(edit, part, repeats);
    return edit.add(concat->op, concat->inputs, concat->origin);
  }
  auto resize = *edit.producer<Resize>(value);
  std::erase_if(resize.op.axes, [&](const Resize::Axis& axis) {
    return repeats[axis.axis] > 1 || axis.extent == edit.shape(resize.inputs[0])[axis.axis];
  });
  return resize.op.axes.empty() ? resize.inputs[0]
                                : edit.add(resize.op, resize.inputs, resize.origin);
}

// Empty unless `value` is a pointwise convolution of something repeated, for `map` alone.
Extents repeats_through_conv(const Rewriter& edit, ValueId value, const Origin& map) {
  const auto conv = edit.absorbable<Conv>(value, map);
  if (!conv || !is_pointwise(conv->op.window)) return {};
  Extents repeats = repeats_of(edit, conv->inputs[0]);
  return element_count(repeats) > 1 && repeats.back() == 1 ? repeats : Extents{};
}

// With an axis of its own for each repetition, which is 1 where the operand does not vary along it.
Shape split_shape(const Shape& shape, const Extents& repeats, bool is_small) {
  Shape split;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t inner = is_small || shape[axis] == 1 ? 1 : repeats[axis];
    split.push_back(floor_div(shape[axis], inner));
    if (repeats[axis] > 1) split.push_back(inner);
  }
  return split;
}

}  // namespace

Replacement broadcast_modulations(Rewriter& edit, const Node& node) {
  constexpr size_t kMostAxes = 6;  // so that twice as many still make a tensor
  const TensorType& result = edit.result_type(node);
  if (node.as<Map>() == nullptr || result.shape.size() > kMostAxes) return {};
  Extents repeats;
  std::vector<bool> is_repeated;
  bool has_whole_operand = false;
  for (const ValueId input : node.inputs) {
    const bool is_whole = edit.shape(input) == result.shape;
    const Extents own = is_whole ? repeats_through_conv(edit, input, node.origin) : Extents{};
    if (repeats.empty()) repeats = own;
    is_repeated.push_back(!own.empty() && own == repeats);
    has_whole_operand |= is_whole && !is_repeated.back();
    if (is_half(edit.element(input))) return {};
    for (size_t axis = 0; axis < result.shape.size(); ++axis) {
      if (edit.shape(input)[axis] != 1 && edit.shape(input)[axis] != result.shape[axis]) return {};
    }
  }
  if (repeats.empty() || !has_whole_operand || is_half(result.element)) return {};

  std::vector<ValueId> inputs = node.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_repeated[i]) {
      auto conv = *edit.producer<Conv>(inputs[i]);
      conv.inputs[0] = without_repeats(edit, conv.inputs[0], repeats);
      inputs[i] = edit.add(conv.op, conv.inputs, conv.origin);
    }
    inputs[i] = edit.reshape(inputs[i], split_shape(edit.shape(inputs[i]), repeats, is_repeated[i]),
                             node.origin);
  }
  return {edit.reshape(edit.add(node.op, inputs, node.origin), result.shape, node.origin)};
}

}  // namespace cuboid::passes
