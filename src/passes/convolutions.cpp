// Work that constant weights can take over.
#include <algorithm>
#include <cmath>

#include "base/limits.hpp"
#include "ir/quantised.hpp"
#include "passes/affine.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

// The axis from which `transpose` shuffles just the `features` elements that are flattened.
std::optional<int> first_flattened_axis(const Shape& transposed, const Permutation& permutation,
                                        const Dim& features) {
  for (int axis = 1; axis < std::ssize(transposed) && permutation[axis - 1] == axis - 1; ++axis) {
    const Shape tail(transposed.begin() + axis, transposed.end());
    if (is_static(tail) && element_count(tail) == features) return axis;
  }
  return std::nullopt;
}

// Empty when a product is not finite, or a filter for float16 would leave that type's normal range.
std::optional<Tensor> scaled_filters(const Tensor& weights, const std::vector<double>& scale,
                                     bool is_for_float16) {
  Tensor result(DType::kF32, weights.extents());
  const int64_t filters = weights.extents()[0];
  const int64_t filter_size = weights.count() / filters;
  const auto* source = weights.data<float>();
  auto* target = result.mutable_data<float>();
  bool finite = true;
  for (int64_t filter = 0; filter < filters; ++filter) {
    const auto factor = static_cast<float>(scale[scale.size() == 1 ? 0 : filter]);
    float largest = 0;
    for (int64_t i = filter * filter_size; i < (filter + 1) * filter_size; ++i) {
      target[i] = source[i] * factor;
      finite &= std::isfinite(target[i]);
      largest = std::max(largest, std::abs(target[i]));
    }
    if (is_for_float16 && largest != 0 && (largest < 0x1p-14F || largest > 65504))
      return std::nullopt;
  }
  if (!finite) return std::nullopt;
  return result;
}

// (conv(x, w) + bias) * scale + shift == conv(x, w * scale) + (bias * scale + shift).
Replacement fold_scale(Rewriter& edit, const Node& node, FoldBudget& budget) {
  const std::optional<Affine> own = as_affine(edit, node);
  if (!own) return {};
  const std::optional<Affine> composed = with_inner_affine(edit, *own);
  Affine affine = composed.value_or(*own);
  const Node& producer = edit.graph().producer(affine.x);
  if (producer.as<Conv>() == nullptr && producer.as<ConvTranspose>() == nullptr) return {};
  if (!producer.epilogue.expr.empty() || !edit.can_absorb(affine.x, affine.origin)) return {};
  const bool keeps_weights = convolved_levels(edit.graph(), producer).has_value();  // whole
  const Tensor* weights = edit.constant(producer.inputs[1]);
  if (weights == nullptr || weights->count() == 0) return {};
  if (affine.axis && affine.axis != weights->rank() - 1) return {};
  if (keeps_weights || !affine.scales())
    return composed ? Replacement{add_affine(edit, affine)} : Replacement{};
  if (!budget.allows(weights->count())) return {};  // layers may share their weights
  const std::optional<Tensor> scaled =
      scaled_filters(*weights, affine.scale, producer.origin.precision == Precision::kFp16);
  if (!scaled) return {};
  budget.spend(scaled->bytes());

  Node conv = producer;
  conv.inputs[1] = edit.add_constant(*scaled);
  affine.x = edit.add(conv.op, conv.inputs, merged(conv.origin, affine.origin));
  std::fill(affine.scale.begin(), affine.scale.end(), 1);
  return {add_affine(edit, affine)};
}

}  // namespace

// x[..., K] times a constant [K, N] is a pointwise convolution with N filters.
Replacement matmul_to_conv(Rewriter& edit, const Node& node) {
  if (node.as<MatMul>() == nullptr || edit.element(node.inputs[0]) != DType::kF32) return {};
  const Tensor* matrix = edit.constant(node.inputs[1]);
  if (matrix == nullptr || matrix->count() == 0) return {};
  const int rank = matrix->rank();
  const int64_t channels = matrix->extents()[rank - 2];
  const int64_t filters = matrix->extents()[rank - 1];
  if (matrix->count() != channels * filters) return {};

  Shape weights_shape(rank, 1);
  weights_shape.front() = filters;
  weights_shape.back() = channels;
  const ValueId rows = edit.transpose(edit.reshape(node.inputs[1], {channels, filters}), {1, 0});
  const ValueId weights = edit.reshape(rows, weights_shape);
  return {edit.add(Conv{Window(rank - 2)}, {node.inputs[0], weights}, node.origin)};
}

// linear(flatten(transpose(x)), w) == linear(flatten(x), w with its columns in x's order).
Replacement permute_weights_after_flatten(Rewriter& edit, const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups != 1 || tap_count(conv->window) != 1) return {};
  const auto flatten = edit.producer<Reshape>(node.inputs[0]);
  if (!flatten || edit.constant(node.inputs[1]) == nullptr) return {};
  const auto transpose = edit.producer<Transpose>(flatten->inputs[0]);
  if (!transpose) return {};
  const Shape transposed = edit.shape(flatten->inputs[0]);
  const Shape weights_shape = edit.shape(node.inputs[1]);
  const Permutation& permutation = transpose->op.permutation;
  const auto first = first_flattened_axis(transposed, permutation, weights_shape.back());
  if (!first) return {};

  Shape unflattened = {weights_shape[0]};
  Permutation column_order = {0};
  for (int axis = *first; axis < std::ssize(transposed); ++axis) {
    unflattened.push_back(transposed[axis]);
    column_order.push_back(permutation[axis] - *first + 1);
  }
  const ValueId permuted =
      edit.transpose(edit.reshape(node.inputs[1], unflattened), inverse(column_order));
  const ValueId weights = edit.reshape(permuted, weights_shape);
  const ValueId x = edit.reshape(transpose->inputs[0], flatten->op.shape, flatten->origin);
  return {edit.add(*conv, {x, weights}, node.origin)};
}

Rule fold_scales_into_weights() {
  return [budget = FoldBudget()](Rewriter& edit, const Node& node) mutable {
    if (const auto* constant = node.as<Constant>()) budget.add_weight(constant->value.bytes());
    return fold_scale(edit, node, budget);
  };
}

}  // namespace cuboid::passes
