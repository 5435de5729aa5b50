#include <algorithm>
#include <array>

#include "base/checked.hpp"
#include "cpu/dense/measured.hpp"
#include "cpu/kernels/chunked.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/simd/windows.hpp"
#include "reference/grid_taps.hpp"
#include "reference/region_bins.hpp"
#include "reference/resize_taps.hpp"

namespace cuboid::cpu {
namespace {

using simd::BlendTap;

// Replaces each of the first `count` taps by its products with `factors`; returns the new count.
int64_t multiply_taps(BlendTap* taps, int64_t count, std::span<const BlendTap> factors) {
  const int64_t width = std::ssize(factors);
  if (count == 1 && width == 1) {
    *taps = {taps->input_offset + factors[0].input_offset, taps->weight * factors[0].weight};
    return 1;
  }
  for (int64_t i = count - 1; i >= 0; --i) {
    const BlendTap tap = taps[i];
    for (int64_t j = 0; j < width; ++j) {
      taps[(i * width) + j] = {tap.input_offset + factors[j].input_offset,
                               tap.weight * factors[j].weight};
    }
  }
  return count * width;
}

// The taps of every output position along one axis, end to end.
struct AxisTaps {
  std::vector<BlendTap> taps;
  std::vector<int64_t> starts = {0};
  int64_t most = 1;

  int64_t extent() const { return std::ssize(starts) - 1; }
  std::span<const BlendTap> of(int64_t position) const {
    return std::span(taps).subspan(starts[position], starts[position + 1] - starts[position]);
  }
};

// The axes up to the last that is resized.
std::vector<AxisTaps> resize_tables(const Problem& problem) {
  const auto& op = problem.as<Resize>();
  const Extents& input = problem.inputs[0].extents;
  const Extents strides = row_major_strides(input);
  std::vector<AxisTaps> tables(op.axes.back().axis + 1);
  for (int i = 0; i < std::ssize(tables); ++i) {
    const auto resized = std::find_if(op.axes.begin(), op.axes.end(),
                                      [&](const Resize::Axis& axis) { return axis.axis == i; });
    std::vector<std::vector<reference::WeightedTap>> lists;
    if (resized != op.axes.end()) {
      lists = reference::resize_taps(op, *resized, input[i], problem.outputs[0].extents[i]);
    } else {
      for (int64_t position = 0; position < input[i]; ++position) lists.push_back({{position, 1}});
    }
    for (const auto& list : lists) {
      for (const reference::WeightedTap tap : list) {
        tables[i].taps.push_back({tap.position * strides[i], static_cast<float>(tap.weight)});
      }
      tables[i].starts.push_back(std::ssize(tables[i].taps));
      tables[i].most = std::max(tables[i].most, std::ssize(list));
    }
  }
  return tables;
}

// A row runs along the last resized axis. The input rows that the other axes call for are blended
// into one, which is then resized.
struct ResizePlan {
  std::vector<AxisTaps> outer_axes;
  AxisTaps last_axis;
  int64_t width = 1;  // the floats at one position of the last axis
  int64_t input_row_floats = 0;
  int64_t outer_taps = 1;

  explicit ResizePlan(const Problem& problem) : outer_axes(resize_tables(problem)) {
    const reference::AxisSplit split(problem.inputs[0].extents,
                                     static_cast<int>(outer_axes.size()) - 1);
    last_axis = std::move(outer_axes.back());
    outer_axes.pop_back();
    width = split.inner;
    input_row_floats = split.extent * split.inner;
    for (const AxisTaps& axis : outer_axes) outer_taps = checked_multiply(outer_taps, axis.most);
  }

  bool picks_single_floats() const {
    return width == 1 && last_axis.most == 1 && std::ssize(last_axis.taps) == last_axis.extent();
  }
  int64_t taps_bytes() const {
    return round_up(outer_taps * int64_t{sizeof(BlendTap)}, kCacheLineBytes);
  }
  int64_t scratch_bytes() const {
    return taps_bytes() + (outer_taps > 1 ? input_row_floats * int64_t{sizeof(float)} : 0);
  }
};

class ResizeKernel final : public ChunkedKernel {
 public:
  ResizeKernel(const Problem& problem, ResizePlan plan)
      : ChunkedKernel(problem, {.elements = plan.last_axis.extent() * plan.width,
                                .cost = plan.outer_taps,
                                .thread_scratch_bytes = plan.scratch_bytes()}),
        plan_(std::move(plan)),
        outside_(static_cast<float>(problem.as<Resize>().extrapolation_value)) {}

 private:
  void compute(const Arguments& arguments, int64_t begin, int64_t end,
               std::byte* scratch) const override {
    auto* taps = reinterpret_cast<BlendTap*>(scratch);
    auto* blended = reinterpret_cast<float*>(scratch + plan_.taps_bytes());
    const int64_t row_floats = plan_.last_axis.extent() * plan_.width;
    std::array<int64_t, kMaxRank> position = {};
    const int64_t axes = std::ssize(plan_.outer_axes);
    for (int64_t axis = axes - 1, rest = begin; axis >= 0;
         rest /= plan_.outer_axes[axis--].extent())
      position[axis] = rest % plan_.outer_axes[axis].extent();
    const float* last_source = nullptr;  // of the row before, if that had one tap
    for (int64_t row = begin; row < end; ++row) {
      taps[0] = {};
      int64_t count = 1;
      for (int64_t axis = axes - 1; axis >= 0; --axis)
        count = multiply_taps(taps, count, plan_.outer_axes[axis].of(position[axis]));
      for (int64_t axis = axes - 1;
           axis >= 0 && ++position[axis] == plan_.outer_axes[axis].extent(); --axis)
        position[axis] = 0;
      float* output = arguments.output_floats() + (row * row_floats);
      const float* source = arguments.floats(0) + taps[0].input_offset;  // a lone tap weighs 1
      if (std::exchange(last_source, count == 1 ? source : nullptr) == source && count == 1) {
        std::copy_n(output - row_floats, row_floats, output);
        continue;
      }
      if (count == 0) {
        std::fill_n(output, row_floats, outside_);
        continue;
      }
      if (count > 1) {
        const std::array<int64_t, 2> starts = {0, count};
        simd::blend(arguments.floats(0), taps, starts, plan_.input_row_floats, 0, blended);
        source = blended;
      }
      if (plan_.picks_single_floats()) {
#pragma GCC unroll 8
        for (const BlendTap& tap : plan_.last_axis.taps) *output++ = source[tap.input_offset];
        continue;
      }
      simd::blend(source, plan_.last_axis.taps.data(), plan_.last_axis.starts, plan_.width,
                  outside_, output);
    }
  }

  ResizePlan plan_;
  float outside_;
};

class GridSampleKernel final : public ChunkedKernel {
 public:
  GridSampleKernel(const Problem& problem, int64_t most_taps)
      : ChunkedKernel(problem, {.elements = problem.outputs[0].extents.back(),
                                .cost = most_taps,
                                .thread_scratch_bytes = most_taps * int64_t{sizeof(BlendTap)}}),
        op_(problem.as<GridSample>()),
        extents_(problem.inputs[0].extents),
        strides_(row_major_strides(extents_)),
        points_per_sample_(problem.outputs[0].count() / extents_.front() / extents_.back()) {}

 private:
  void compute(const Arguments& arguments, int64_t begin, int64_t end,
               std::byte* scratch) const override {
    auto* taps = reinterpret_cast<BlendTap*>(scratch);
    const int64_t rank = std::ssize(extents_) - 2;
    const int64_t channels = extents_.back();
    for (int64_t point = begin; point < end; ++point) {
      taps[0] = {.input_offset = point / points_per_sample_ * strides_[0]};
      std::array<int64_t, 2> starts = {0, 1};
      for (int64_t axis = 1; axis <= rank; ++axis) {
        const float value = arguments.floats(1)[(point * rank) + rank - axis];
        const reference::GridTaps along = reference::grid_taps(op_, value, extents_[axis]);
        std::array<BlendTap, 4> factors;
        for (int i = 0; i < along.count; ++i) {
          factors[i] = {along.taps[i].position * strides_[axis],
                        static_cast<float>(along.taps[i].weight)};
        }
        starts[1] = multiply_taps(taps, starts[1], std::span(factors).first(along.count));
      }
      simd::blend(arguments.floats(0), taps, starts, channels, 0,
                  arguments.output_floats() + (point * channels));
    }
  }

  GridSample op_;
  Extents extents_;
  Extents strides_;
  int64_t points_per_sample_;
};

class RoiAlignKernel final : public ChunkedKernel {
 public:
  explicit RoiAlignKernel(const Problem& problem)
      : ChunkedKernel(problem, {.elements = problem.outputs[0].extents.back(), .cost = kUsualTaps}),
        op_(problem.as<RoiAlign>()),
        extents_(problem.inputs[0].extents) {}

 private:
  static constexpr int64_t kUsualTaps = 16;

  void compute(const Arguments& arguments, int64_t begin, int64_t end,
               std::byte* /*scratch*/) const override {
    const reference::Regions<float> regions{op_, extents_, arguments.floats(0), arguments.floats(1),
                                            static_cast<const int64_t*>(arguments.reads[2])};
    for (int64_t bin = begin; bin < end; ++bin)
      reference::pool_bin(regions, bin, arguments.output_floats() + (bin * extents_.back()));
  }

  RoiAlign op_;
  Extents extents_;
};

}  // namespace

Offer make_resize(const Problem& problem) {
  if (problem.as<Resize>().axes.empty()) return Declined{"no axis is resized"};
  auto kernel = std::make_unique<ResizeKernel>(problem, ResizePlan(problem));
  if (problem.neighbours != nullptr) return with_statistics(problem, std::move(kernel));
  return kernel;
}

Offer make_grid_sample(const Problem& problem) {
  const int64_t axis_taps = problem.as<GridSample>().interpolation == Interpolation::kCubic ? 4 : 2;
  int64_t most_taps = 1;
  for (size_t axis = 2; axis < problem.inputs[0].extents.size(); ++axis) most_taps *= axis_taps;
  return std::make_unique<GridSampleKernel>(problem, most_taps);
}

Offer make_roi_align(const Problem& problem) {
  if (problem.inputs[0].type != DType::kF32) return Declined{"the images are not float32"};
  return std::make_unique<RoiAlignKernel>(problem);
}

}  // namespace cuboid::cpu
