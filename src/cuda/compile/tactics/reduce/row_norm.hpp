#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

// Defines kCentred, kEpsilon and kLeastDivisor.
void define_row_norm(KernelSource& source, const RowNorm& op);

// The rows that a norm takes in place of its input's own.
struct GatheredRows {
  View indices;  // constant and int32; one past the input's rows gives a result of zeros
  Output output;
};

Kernel row_norm_kernel(const RowNorm& op, const View& x, const Output& output,
                       const std::optional<GatheredRows>& gathered = std::nullopt);

}  // namespace cuboid::cuda
