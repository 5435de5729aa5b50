#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

Kernels scatter_kernels(const Setting& setting, const Scatter& op, const View& x,
                        const View& indices, const View& updates, const View& target);

}  // namespace cuboid::cuda
