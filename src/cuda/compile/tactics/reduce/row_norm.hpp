#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

Kernel row_norm_kernel(const RowNorm& op, const View& x, const Output& output);

}  // namespace cuboid::cuda
