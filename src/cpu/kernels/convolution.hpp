#pragma once

#include <cstdint>

#include "cpu/kernel.hpp"

namespace cuboid::cpu {

// A Conv or a ConvTranspose, as its tactics see it.
struct ConvolutionShape {
  Window window;
  bool is_transposed = false;
  int64_t groups = 1;
  int64_t taps = 1;
  int64_t depth = 1;  // the channels of one group
  int64_t group_filters = 1;

  explicit ConvolutionShape(const Problem& problem);
  int64_t filters() const { return groups * group_filters; }
};

}  // namespace cuboid::cpu
