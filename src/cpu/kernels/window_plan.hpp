#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/checked.hpp"
#include "cpu/kernel.hpp"
#include "cpu/simd/windows.hpp"

namespace cuboid::cpu {

// Cuts the output of a convolution, a transposed convolution or a pool into runs of voxels whose
// windows have the same taps inside the input, so that the inner loops never test for a border.
class WindowPlan {
 public:
  WindowPlan(const Problem& problem, const Window& window, bool is_transposed);

  static int64_t scratch_bytes(const Window& window);

  // Calls visit(run, padded_taps) for output voxels `begin` up to `end`, where `padded_taps` also
  // counts the taps that lie in the pads.
  template <typename Visit>
  void for_each_run(const float* input, float* output, int64_t begin, int64_t end,
                    std::byte* scratch, const Visit& visit) const {
    const int64_t width = axes_.back().output_extent;
    auto* taps = reinterpret_cast<simd::Tap*>(scratch);
    for (int64_t row = begin / width; row * width < end; ++row) {
      const RowTaps outer = list_row_taps(row, taps + tap_count_);
      const int64_t left = std::max<int64_t>(begin - (row * width), 0);
      const int64_t right = std::min(end - (row * width), width);
      for (const Segment& segment : segments_) {
        const int64_t skipped = ceil_div(std::max<int64_t>(left - segment.first, 0), output_step_);
        const int64_t first = segment.first + (skipped * output_step_);
        const int64_t stop = std::min(segment.end, right);
        if (first >= stop) continue;
        const int64_t count = cross(outer.taps, axes_.back(), first, segment.reach, taps);
        visit(simd::TapRun{.input = input,
                           .output = output + (((row * width) + first) * filters_),
                           .voxels = ceil_div(stop - first, output_step_),
                           .input_step = input_step_ * axes_.back().input_stride,
                           .output_step = output_step_ * filters_,
                           .taps = std::span(taps, count)},
              outer.padded_count * segment.reach.padded_count);
      }
    }
  }

 private:
  struct Axis {
    int64_t size = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_before = 0;
    int64_t pad_after = 0;
    int64_t input_extent = 1;
    int64_t output_extent = 1;
    int64_t input_stride = 0;  // in floats
  };
  // The taps of one output position that are not beyond the ends of the input.
  struct Reach {
    int64_t first_tap = 0;
    int64_t end_tap = 0;
    int64_t padded_count = 0;

    bool operator==(const Reach&) const = default;
  };
  // Every output_step_-th position of the last axis, from `first` up to `end`.
  struct Segment {
    int64_t first = 0;
    int64_t end = 0;
    Reach reach;
  };
  struct RowTaps {
    std::span<const simd::Tap> taps;
    int64_t padded_count = 1;
  };

  Reach reach_of(const Axis& axis, int64_t position) const;
  // Combines each of `outer` with each tap of one more axis, and returns how many it wrote.
  int64_t cross(std::span<const simd::Tap> outer, const Axis& axis, int64_t position, Reach reach,
                simd::Tap* target) const;
  // The taps of every axis but the last. `scratch` has room for two windows.
  RowTaps list_row_taps(int64_t row, simd::Tap* scratch) const;

  bool is_transposed_;
  int64_t tap_count_;
  int64_t filters_;
  std::vector<Axis> axes_;  // the batch first
  int64_t input_step_ = 1;
  int64_t output_step_ = 1;
  std::vector<Segment> segments_;
};

}  // namespace cuboid::cpu
