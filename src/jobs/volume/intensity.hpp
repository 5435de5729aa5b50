#pragma once

#include <string>
#include <vector>

#include "jobs/volume/recipe.hpp"
#include "voxels/voxel_device.hpp"

namespace cuboid {

// Normalises finite values in place, and says what it applied to each channel. `facts` are those of
// each channel as it is now.
std::vector<std::string> normalise(VoxelDevice& device, const Grid& volume,
                                   const std::vector<voxels::Facts>& facts,
                                   const std::vector<Intensity>& rules, const Reporter& reporter);

// Bytes: 0 where a voxel is zero in every channel, and joined to the border by the faces of such
// voxels.
Tensor body_mask(VoxelDevice& device, const Grid& volume);

// The step that leaves finite values as they are, for the caller to adjust.
voxels::Rescale unchanged(const Grid& channel);

}  // namespace cuboid
