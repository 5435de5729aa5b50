#include "ir/window.hpp"

#include <algorithm>

#include "base/checked.hpp"

namespace cuboid {

Dim output_extent(const WindowAxis& axis, const Dim& input, bool ceil_mode) {
  // How far beyond the input's end the last window may start.
  Dim last_start = axis.pad_after - axis.span();
  if (ceil_mode) last_start = max(last_start, min(last_start + (axis.stride - 1), Dim(-1)));
  return floor_div(input + axis.pad_before + last_start, axis.stride) + 1;
}

Dim transposed_output_extent(const WindowAxis& axis, const Dim& input) {
  return ((input - 1) * axis.stride) + axis.span() - axis.pad_before - axis.pad_after;
}

int64_t tap_count(const Window& window) {
  int64_t count = 1;
  for (const WindowAxis& axis : window) count = checked_multiply(count, axis.size);
  return count;
}

bool has_padding(const Window& window) {
  return std::any_of(window.begin(), window.end(), [](const WindowAxis& axis) {
    return axis.pad_before != 0 || axis.pad_after != 0;
  });
}

bool is_pointwise(const Window& window) {
  return !has_padding(window) &&
         std::all_of(window.begin(), window.end(),
                     [](const WindowAxis& axis) { return axis.size == 1 && axis.stride == 1; });
}

}  // namespace cuboid
