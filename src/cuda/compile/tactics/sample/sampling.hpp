#pragma once

#include "cuda/compile/tactics/reduce/statistics.hpp"

namespace cuboid::cuda {

// With the statistics of the result, if any are wanted.
Tactics resize_tactics(const Setting& setting, const Resize& op, const View& x,
                       const Output& output, const std::optional<Statistics>& statistics);
Kernel grid_sample_kernel(const GridSample& op, const View& x, const View& grid, const View& y);

}  // namespace cuboid::cuda
