#pragma once

#include <cmath>
#include <variant>

// One source for both devices: the host compiles it here, and NVRTC as embedded text.
#include "cuda/kernels/voxels.cuh"

namespace cuboid {

using VoxelStep = std::variant<voxels::Copy, voxels::Survey, voxels::Rescale, voxels::Filter,
                               voxels::Blend, voxels::Activate, voxels::Label>;

}  // namespace cuboid
