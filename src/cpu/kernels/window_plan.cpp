#include "cpu/kernels/window_plan.hpp"

#include <array>

namespace cuboid::cpu {

WindowPlan::WindowPlan(const Problem& problem, const Window& window, bool is_transposed)
    : is_transposed_(is_transposed),
      tap_count_(tap_count(window)),
      filters_(problem.outputs[0].extents.back()) {
  const Extents& input = problem.inputs[0].extents;
  const Extents& output = problem.outputs[0].extents;
  const Extents strides = row_major_strides(input);
  if (is_pointwise(window)) {
    const int64_t voxels = problem.outputs[0].count() / filters_;
    axes_ = {{.input_extent = voxels, .output_extent = voxels, .input_stride = input.back()}};
    segments_ = {{0, voxels, reach_of(axes_[0], 0)}};
    return;
  }

  axes_ = {{.input_extent = input[0], .output_extent = input[0], .input_stride = strides[0]}};
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    axes_.push_back(
        {axis.size, axis.stride, axis.dilation, axis.pad_before.evaluate(problem.symbols),
         axis.pad_after.evaluate(problem.symbols), input[i + 1], output[i + 1], strides[i + 1]});
  }
  // In a transposed convolution, outputs one stride apart have the same taps, one input apart.
  const Axis& last = axes_.back();
  (is_transposed ? output_step_ : input_step_) = last.stride;
  for (int64_t phase = 0; phase < std::min(output_step_, last.output_extent); ++phase) {
    for (int64_t position = phase; position < last.output_extent; position += output_step_) {
      const Reach reach = reach_of(last, position);
      if (position == phase || reach != segments_.back().reach)
        segments_.push_back({position, 0, reach});
      segments_.back().end = position + 1;
    }
  }
}

int64_t WindowPlan::scratch_bytes(const Window& window) {
  return checked_multiply(tap_count(window), 3 * sizeof(simd::Tap));
}

WindowPlan::Reach WindowPlan::reach_of(const Axis& axis, int64_t position) const {
  const auto taps_within = [&](int64_t distance) {
    return std::min(ceil_div(std::max<int64_t>(distance, 0), axis.dilation), axis.size);
  };
  if (is_transposed_) {
    const int64_t padded = position + axis.pad_before;
    return {taps_within(padded - ((axis.input_extent - 1) * axis.stride)), taps_within(padded + 1)};
  }
  const int64_t start = (position * axis.stride) - axis.pad_before;
  return {taps_within(-start), taps_within(axis.input_extent - start),
          taps_within(axis.input_extent + axis.pad_after - start)};
}

int64_t WindowPlan::cross(std::span<const simd::Tap> outer, const Axis& axis, int64_t position,
                          Reach reach, simd::Tap* target) const {
  // Tap by tap of this axis, so that a transposed convolution divides once for all of `outer`.
  int64_t count = 0;
  for (int64_t t = reach.first_tap; t < reach.end_tap; ++t) {
    int64_t source = (position * axis.stride) - axis.pad_before + (t * axis.dilation);
    if (is_transposed_) {
      const int64_t spread = position + axis.pad_before - (t * axis.dilation);
      if (spread % axis.stride != 0) continue;
      source = spread / axis.stride;
    }
    for (const simd::Tap tap : outer) {
      target[count++] = {tap.input_offset + (source * axis.input_stride),
                         (tap.index * axis.size) + t};
    }
  }
  return count;
}

WindowPlan::RowTaps WindowPlan::list_row_taps(int64_t row, simd::Tap* scratch) const {
  const int rank = static_cast<int>(axes_.size()) - 1;
  std::array<int64_t, kMaxRank> positions = {};
  for (int i = rank - 1; i >= 0; --i) {
    positions[i] = row % axes_[i].output_extent;
    row /= axes_[i].output_extent;
  }
  simd::Tap* current = scratch;
  simd::Tap* spare = scratch + tap_count_;
  current[0] = {};
  RowTaps result{.taps = std::span(current, 1)};
  for (int i = 0; i < rank; ++i) {
    const Reach reach = reach_of(axes_[i], positions[i]);
    result = {std::span(spare, cross(result.taps, axes_[i], positions[i], reach, spare)),
              result.padded_count * reach.padded_count};
    std::swap(current, spare);
  }
  return result;
}

}  // namespace cuboid::cpu
