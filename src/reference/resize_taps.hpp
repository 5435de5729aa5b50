#pragma once

#include <cstdint>
#include <vector>

#include "ir/ops.hpp"

namespace cuboid::reference {

struct WeightedTap {
  int64_t position = 0;
  double weight = 1;
};

// For each output position along one axis, the input positions that it blends. A list is empty
// where the output is the extrapolation value, and has one tap for nearest interpolation.
std::vector<std::vector<WeightedTap>> resize_taps(const Resize& op, const Resize::Axis& axis,
                                                  int64_t input_extent, int64_t output_extent);

// Keys' cubic convolution kernel.
double cubic_weight(double distance, double coefficient);

}  // namespace cuboid::reference
