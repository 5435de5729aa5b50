#include <algorithm>

#include "reference/elements.hpp"
#include "reference/grid_taps.hpp"
#include "reference/operations.hpp"
#include "reference/resize_taps.hpp"
#include "reference/strided.hpp"

namespace cuboid::reference {
namespace {

Tensor resize_nearest(const Resize& op, const Call& call) {
  const Tensor fill = Tensor::of_reals(call.type, {}, std::span(&op.extrapolation_value, 1));
  Tensor result = call.inputs[0];
  for (const Resize::Axis& axis : op.axes) {
    std::vector<int64_t> sources;
    for (const std::vector<WeightedTap>& taps :
         resize_taps(op, axis, result.extents()[axis.axis], call.extents[axis.axis])) {
      sources.push_back(taps.empty() ? -1 : taps[0].position);
    }
    result = take(result, axis.axis, sources, fill);
  }
  return result;
}

std::vector<double> blend_along(const std::vector<double>& x, const AxisSplit& split,
                                const std::vector<std::vector<WeightedTap>>& taps, double outside) {
  std::vector<double> y;
  y.reserve(split.lines() * taps.size());
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (const std::vector<WeightedTap>& blend : taps) {
      for (int64_t inner = 0; inner < split.inner; ++inner) {
        double sum = blend.empty() ? outside : 0;
        for (const WeightedTap tap : blend) {
          sum += tap.weight * x[(((outer * split.extent) + tap.position) * split.inner) + inner];
        }
        y.push_back(sum);
      }
    }
  }
  return y;
}

}  // namespace

Tensor compute(const Resize& op, const Call& call) {
  if (op.interpolation == Interpolation::kNearest) return resize_nearest(op, call);
  std::vector<double> values = widened<double>(call.inputs[0]);
  Extents extents = call.inputs[0].extents();
  for (const Resize::Axis& axis : op.axes) {
    values = blend_along(values, AxisSplit(extents, axis.axis),
                         resize_taps(op, axis, extents[axis.axis], call.extents[axis.axis]),
                         op.extrapolation_value);
    extents[axis.axis] = call.extents[axis.axis];
  }
  return narrowed(call.type, call.extents, values);
}

Tensor compute(const GridSample& op, const Call& call) {
  const Extents& extents = call.inputs[0].extents();
  const Tensor& grid = call.inputs[1];
  const int rank = call.inputs[0].rank() - 2;
  const int64_t channels = extents.back();
  const int64_t points = element_count(call.extents) / channels;
  const std::vector<double> x = widened<double>(call.inputs[0]);
  std::vector<double> y(points * channels);
  for (int64_t point = 0; point < points; ++point) {
    std::vector<WeightedTap> corners = {{.position = point / (points / extents[0])}};
    for (int axis = 0; axis < rank; ++axis) {
      const double value = grid.real((point * rank) + (rank - 1 - axis));
      const int64_t extent = extents[axis + 1];
      const GridTaps along = grid.type() == DType::kF64
                                 ? grid_taps(op, value, extent)
                                 : grid_taps(op, static_cast<float>(value), extent);
      std::vector<WeightedTap> split;
      for (const WeightedTap corner : corners) {
        for (const WeightedTap tap : std::span(along.taps).first(along.count)) {
          split.push_back({(corner.position * extent) + tap.position, corner.weight * tap.weight});
        }
      }
      corners = std::move(split);
    }
    for (const WeightedTap corner : corners) {
      for (int64_t c = 0; c < channels; ++c) {
        y[(point * channels) + c] += corner.weight * x[(corner.position * channels) + c];
      }
    }
  }
  return narrowed(call.type, call.extents, y);
}

}  // namespace cuboid::reference
