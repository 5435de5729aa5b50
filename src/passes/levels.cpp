#include "passes/levels.hpp"

#include <algorithm>
#include <cmath>

#include "passes/dequantised.hpp"

namespace cuboid::passes {
namespace {

constexpr int kMostHops = 12;

// A Quantize to all the levels of 8 bits, with one positive float32 scale and one zero point.
struct Quantiser {
  Quantize op;
  double scale;
  double zero_point;
  Origin origin;

  ValueId add(Rewriter& edit, const Op& either, ValueId x) const {
    const Extents ones(edit.shape(x).size(), 1);
    return edit.add(either,
                    {x, edit.add_constant(Tensor::of_reals(DType::kF32, ones, {&scale, 1})),
                     edit.add_constant(Tensor::of_reals(op.type, ones, {&zero_point, 1}))},
                    origin);
  }
};

std::optional<Quantiser> quantiser_of(const Rewriter& edit, const Node& node) {
  const auto* op = node.as<Quantize>();
  if (op == nullptr || size_bytes(op->type) != 1 || op->highest - op->lowest != UINT8_MAX ||
      edit.element(node.inputs[0]) != DType::kF32)
    return std::nullopt;
  const Tensor* scale = edit.constant(node.inputs[1]);
  const Tensor* zero = edit.constant(node.inputs[2]);
  if (scale == nullptr || zero == nullptr || scale->count() != 1 || zero->count() != 1 ||
      scale->type() != DType::kF32 || zero->type() != op->type ||
      !std::isnormal(static_cast<float>(scale->real(0))) || scale->real(0) < 0 ||
      scale->real(0) > 1e30)
    return std::nullopt;
  return Quantiser{*op, scale->real(0), zero->real(0), node.origin};
}

// The levels that `value` stands for, if `quantiser` would only give them back.
std::optional<ValueId> levels_under(const Rewriter& edit, ValueId value,
                                    const Quantiser& quantiser) {
  const std::optional<Dequantised> own = dequantised(edit, value, 0);
  if (!own || own->scale_axis || own->scale.real(0) != quantiser.scale ||
      static_cast<double>(own->levels.zero_point) != quantiser.zero_point ||
      edit.element(own->levels.value) != quantiser.op.type)
    return std::nullopt;
  return own->levels.value;
}

// Quantising never reverses the order of two values, so it commutes with a maximum too.
bool commutes(const Rewriter& edit, const Node& node) {
  const auto* pool = node.as<Pool>();
  if (pool == nullptr)
    return node.as<Transpose>() != nullptr || node.as<Concat>() != nullptr ||
           node.as<Pad>() != nullptr;
  // A pool over whole axes becomes a Reduce, of floats.
  for (size_t i = 0; i < pool->window.size() && !has_padding(pool->window); ++i) {
    if (pool->window[i].size > 1 && edit.shape(node.inputs[0])[i + 1] == pool->window[i].size)
      return false;
  }
  return pool->kind == Pool::Kind::kMax && !pool->pads_are_zeros &&
         pool->window.size() <= kMostIntegerAxes;
}

bool tiles_its_output(const Window& window) {
  return !window.empty() && (2 * window.size()) + 2 <= kMaxRank && !has_padding(window) &&
         std::ranges::all_of(window, [](const WindowAxis& axis) {
           return axis.size == axis.stride && axis.dilation == 1;
         });
}

// [filters, taps..., channels] as pointwise weights, with a filter for each tap and filter.
ValueId add_weights_by_tap(Rewriter& edit, const Dequantised& weights, const Origin& origin) {
  const ValueId given = add_moved_levels(edit, weights, origin);
  const Extents extents = evaluate(edit.shape(given), {});
  const int64_t filters = extents.front();
  const int64_t taps = element_count(extents) / (filters * extents.back());
  const Extents ones(extents.size(), 1);
  Extents row = ones;
  row.front() = taps * filters;
  Tensor scales(DType::kF32, row);
  for (int64_t i = 0; i < scales.count(); ++i)
    scales.set_real(i, weights.scale.real(i % weights.scale.count()));
  row.back() = extents.back();
  const ValueId by_tap =
      edit.transpose(edit.reshape(given, {filters, taps, extents.back()}), {1, 0, 2});
  const Tensor zero =
      Tensor::of_integers(edit.element(given), ones, {&weights.levels.zero_point, 1});
  return edit.add(
      Dequantize{},
      {edit.reshape(by_tap, to_shape(row)), edit.add_constant(scales), edit.add_constant(zero)},
      origin);
}

// [N, spatial..., taps * filters] as [N, spatial * taps..., filters].
ValueId add_depth_to_space(Rewriter& edit, ValueId x, const Window& window, const Shape& result,
                           const Origin& origin) {
  Shape split = edit.shape(x);
  split.pop_back();
  const int axes = static_cast<int>(window.size());
  Permutation order = {0};
  for (int i = 0; i < axes; ++i) {
    split.emplace_back(window[i].size);
    order.insert(order.end(), {1 + i, 1 + axes + i});
  }
  split.push_back(result.back());
  order.push_back((2 * axes) + 1);
  return edit.reshape(edit.transpose(edit.reshape(x, split, origin), order, origin), result,
                      origin);
}

// A transposed convolution whose windows do not overlap is a pointwise one, which can multiply
// integers, and a shuffle, which can move levels. `value` is its result, or that of its bias.
std::optional<ValueId> add_upsampled_levels(Rewriter& edit, ValueId value,
                                            const Quantiser& quantiser) {
  auto bias = edit.producer<Map>(value);
  const ValueId sums = bias ? bias->inputs[0] : value;
  const auto layer = edit.producer<ConvTranspose>(sums);
  if (!layer || layer->op.groups != 1 || !tiles_its_output(layer->op.window) ||
      edit.uses(sums) != 1)
    return std::nullopt;
  const Shape shape = edit.shape(value);
  Shape row(shape.size(), 1);
  row.back() = shape.back();
  if (bias &&
      (bias->inputs.size() != 2 || edit.shape(bias->inputs[1]) != row || edit.shape(sums) != shape))
    return std::nullopt;
  const std::optional<Dequantised> weights = dequantised(edit, layer->inputs[1]);
  if (!weights || weights->scale_axis.value_or(0) != 0 || !dequantised(edit, layer->inputs[0]) ||
      edit.constant(weights->levels.value) == nullptr ||
      edit.constant(weights->levels.value)->count() == 0)
    return std::nullopt;

  const Window& window = layer->op.window;
  ValueId y = edit.add(Conv{Window(window.size())},
                       {layer->inputs[0], add_weights_by_tap(edit, *weights, layer->origin)},
                       layer->origin);
  if (bias) {
    const std::vector<ValueId> copies(tap_count(window), bias->inputs[1]);
    y = edit.add(bias->op,
                 {y, edit.add(Concat{static_cast<int>(shape.size()) - 1}, copies, bias->origin)},
                 bias->origin);
  }
  return add_depth_to_space(edit, quantiser.add(edit, quantiser.op, y), window, shape,
                            layer->origin);
}

ValueId add_levels(Rewriter& edit, ValueId value, const Quantiser& quantiser,
                   int hops = kMostHops) {
  if (const std::optional<ValueId> levels = levels_under(edit, value, quantiser)) return *levels;
  if (hops == 0 || edit.uses(value) != 1) return quantiser.add(edit, quantiser.op, value);
  if (const std::optional<ValueId> levels = add_upsampled_levels(edit, value, quantiser))
    return *levels;
  Node node = edit.graph().producer(value);
  if (!commutes(edit, node)) return quantiser.add(edit, quantiser.op, value);
  for (ValueId& input : node.inputs) input = add_levels(edit, input, quantiser, hops - 1);
  return edit.add(node.op, node.inputs, node.origin);
}

struct Pair {
  ValueId x;
  Quantiser quantiser;

  ValueId add_to(Rewriter& edit, ValueId other) const {
    return quantiser.add(edit, Dequantize{}, add_levels(edit, other, quantiser));
  }
};

// A Quantize and its Dequantize, which nothing else reads.
std::optional<Pair> pair_before(const Rewriter& edit, ValueId value) {
  const auto dequantize = edit.producer<Dequantize>(value);
  if (!dequantize || edit.uses(value) != 1 || edit.uses(dequantize->inputs[0]) != 1)
    return std::nullopt;
  const Node& quantize = edit.graph().producer(dequantize->inputs[0]);
  const std::optional<Quantiser> quantiser = quantiser_of(edit, quantize);
  if (!quantiser || edit.element(value) != DType::kF32 || !levels_under(edit, value, *quantiser))
    return std::nullopt;
  return Pair{quantize.inputs[0], *quantiser};
}

// A group norm is known by the Reshapes around its Norm, so no pair may lie between them.
Replacement free_group_norm(Rewriter& edit, const Node& node) {
  if (node.as<Norm>() == nullptr && node.as<Reshape>() == nullptr) return {};
  const std::optional<Pair> pair = pair_before(edit, node.inputs[0]);
  if (!pair) return {};
  if (const auto* reshape = node.as<Reshape>()) {
    const auto affine = edit.producer<Map>(pair->x);
    if (!edit.producer<Norm>(affine ? affine->inputs[0] : pair->x)) return {};
    return {pair->add_to(edit, edit.reshape(pair->x, reshape->shape, node.origin))};
  }
  const auto grouping = edit.producer<Reshape>(pair->x);
  if (!grouping) return {};
  const bool is_idle = levels_under(edit, grouping->inputs[0], pair->quantiser).has_value();
  const ValueId x = is_idle ? pair->x
                            : edit.reshape(pair->add_to(edit, grouping->inputs[0]),
                                           grouping->op.shape, grouping->origin);
  return {edit.add(node.op, {x}, node.origin)};
}

Replacement quantise_early(Rewriter& edit, const Node& node) {
  const std::optional<Quantiser> quantiser = quantiser_of(edit, node);
  if (!quantiser) return free_group_norm(edit, node);
  return {add_levels(edit, node.inputs[0], *quantiser)};
}

}  // namespace

Graph with_early_quantising(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(),
                           [](const Node& node) { return node.as<Quantize>() != nullptr; }))
    return graph;
  int64_t unlimited = INT64_MAX;
  return rewrite(graph, quantise_early, unlimited);
}

}  // namespace cuboid::passes
