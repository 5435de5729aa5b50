#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

// Defines kCentred, kEpsilon and kLeastDivisor.
void define_row_norm(KernelSource& source, const RowNorm& op);

Kernel row_norm_kernel(const RowNorm& op, const View& x, const Output& output);

}  // namespace cuboid::cuda
