// A Norm becomes statistics and a Map, so that the Map can fuse with what follows.
#include <algorithm>

#include "ir/op_traits.hpp"
#include "passes/affine.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

std::vector<int> axes_from_2(size_t rank) {
  std::vector<int> axes;
  for (int axis = 2; axis < static_cast<int>(rank); ++axis) axes.push_back(axis);
  return axes;
}

ValueId add_vector(Rewriter& edit, const std::vector<double>& values) {
  return edit.add_constant(Tensor::of_reals(DType::kF32, {std::ssize(values)}, values));
}

}  // namespace

// PyTorch writes a group norm as an instance norm of x reshaped to [N, groups, -1], reshaped back.
Replacement recognise_group_norms(Rewriter& edit, const Node& node) {
  const auto* reshape = node.as<Reshape>();
  if (reshape == nullptr || reshape->shape.size() < 2) return {};
  const Origin origin = edit.graph().producer(node.inputs[0]).origin;
  if (edit.uses(node.inputs[0]) != 1) return {};
  std::optional<Affine> affine = as_affine(edit, edit.graph().producer(node.inputs[0]));
  if (affine) affine = with_inner_affine(edit, *affine).value_or(*affine);
  if (affine && affine->axis.value_or(1) != 1) return {};
  auto norm = edit.absorbable<Norm>(affine ? affine->x : node.inputs[0], origin);
  if (!norm || norm->op.group_size != 1 || !edit.producer<Reshape>(norm->inputs[0])) return {};

  const Shape grouped = edit.shape(norm->inputs[0]);
  const Shape& shape = reshape->shape;
  if (grouped.size() < 3 || norm->op.axes != axes_from_2(grouped.size())) return {};
  if (grouped[0] != shape[0] || !grouped[1].is_constant() || !shape[1].is_constant()) return {};
  const int64_t groups = grouped[1].value();
  const int64_t channels = shape[1].value();
  if (groups == 0 || channels == 0 || channels % groups != 0) return {};

  const ValueId x = edit.reshape(norm->inputs[0], shape, norm->origin);
  const Norm group_norm{.axes = axes_from_2(shape.size()),
                        .channel_axis = 1,
                        .group_size = channels / groups,
                        .epsilon = norm->op.epsilon};
  const ValueId normed = edit.add(group_norm, {x}, norm->origin);
  if (!affine) return {normed};
  affine->x = normed;
  return {add_affine(edit, affine->spread(1, channels))};
}

// Makes one Map of the scales and shifts that follow a Norm, for split_affine_norms() to take.
Replacement compose_norm_affines(Rewriter& edit, const Node& node) {
  const std::optional<Affine> outer = as_affine(edit, node);
  const std::optional<Affine> both = outer ? with_inner_affine(edit, *outer) : std::nullopt;
  if (!both || !edit.producer<Norm>(both->x)) return {};
  return {add_affine(edit, *both)};
}

// norm(x) * gamma + beta == x * scale + shift, with gamma and beta inside scale and shift.
Replacement split_affine_norms(Rewriter& edit, const Node& node) {
  const std::optional<Affine> affine = as_affine(edit, node);
  auto norm = affine ? edit.absorbable<Norm>(affine->x, node.origin) : std::nullopt;
  if (!norm) return {};
  const std::optional<int> axis = norm->op.channel_axis ? norm->op.channel_axis : affine->axis;
  const std::vector<int>& axes = norm->op.axes;
  if (!axis || affine->axis.value_or(*axis) != *axis) return {};
  if (std::find(axes.begin(), axes.end(), *axis) != axes.end()) return {};
  const Dim channels = edit.shape(affine->x)[*axis];
  if (!channels.is_constant()) return {};

  const Affine per_channel = affine->spread(*axis, channels.value());
  const ValueId gamma = add_vector(edit, per_channel.scale);
  const ValueId beta = add_vector(edit, per_channel.shift);
  norm->op.channel_axis = axis;
  return edit.add_several([&](Graph& graph) {
    return add_split_norm(graph, norm->op, {norm->inputs[0], gamma, beta},
                          merged(norm->origin, node.origin));
  });
}

}  // namespace cuboid::passes
