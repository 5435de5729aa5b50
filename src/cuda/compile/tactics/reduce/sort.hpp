#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

// The first k of each sorted line, and where they stood. `indices` may be of any integer type.
Kernels top_k_kernels(const Setting& setting, const TopK& op, const View& x, const View& values,
                      const View& indices);

}  // namespace cuboid::cuda
