#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

Tactics pool_tactics(const Setting& setting, const Pool& op, const View& x, const Output& output);
Kernels pool_indices_kernels(const Setting& setting, const PoolIndices& op, const View& x,
                             const View& y);

}  // namespace cuboid::cuda
