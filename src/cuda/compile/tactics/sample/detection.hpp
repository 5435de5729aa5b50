#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

Kernel roi_align_kernel(const RoiAlign& op, const View& x, const View& boxes, const View& images,
                        const View& y);
Kernel suppress_kernel(const View& boxes, const View& groups, const View& threshold, const View& y);

}  // namespace cuboid::cuda
