#pragma once

#include <cstdint>
#include <vector>

#include "ir/dim.hpp"

namespace cuboid {

// Output o reads, for tap t, the input at o * stride + t * dilation - pad_before. Pads are dims
// because "same" padding under a stride depends on the input's extent.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim pad_before;
  Dim pad_after;

  int64_t span() const { return ((size - 1) * dilation) + 1; }
  bool operator==(const WindowAxis&) const = default;
};

// One entry per spatial axis of a channels-last tensor [batch, spatial..., channels]; may be empty.
using Window = std::vector<WindowAxis>;

// With `ceil_mode` a partial last window counts, unless it would start past the input.
Dim output_extent(const WindowAxis& axis, const Dim& input, bool ceil_mode = false);
// (input - 1) * stride + span - pad_before - pad_after.
Dim transposed_output_extent(const WindowAxis& axis, const Dim& input);

int64_t tap_count(const Window& window);
bool has_padding(const Window& window);
bool is_pointwise(const Window& window);  // size 1, stride 1, no padding

}  // namespace cuboid
