#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

Kernels resize_kernels(const Setting& setting, const Resize& op, const View& x,
                       const Output& output);
Kernel grid_sample_kernel(const GridSample& op, const View& x, const View& grid, const View& y);

}  // namespace cuboid::cuda
