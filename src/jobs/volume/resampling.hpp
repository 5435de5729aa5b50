#pragma once

#include <string>
#include <vector>

#include "jobs/volume/recipe.hpp"
#include "voxels/voxel_device.hpp"

namespace cuboid {

using Spacing = std::array<double, 3>;

// The way from one spacing to another and back, by MONAI's rules or nnU-Net's.
class Resampling {
 public:
  Resampling(const Recipe& recipe, const Index3& extents, const Spacing& from);

  const Index3& extents() const { return to_extents_; }
  Resampler resampler() const { return resampler_; }
  const Spacing& spacing() const { return to_; }
  bool changes_spacing() const { return to_ != from_; }
  bool changes_anything() const { return changes(0) || changes(1) || changes(2); }
  std::string to_text() const;

  Grid apply(VoxelDevice& device, Grid volume) const;
  // Where each voxel of the source lies in the result.
  std::vector<voxels::Between> way_back(int axis) const;
  // Where each voxel of the result lies in the source.
  std::vector<double> way_there(int axis) const;

 private:
  bool changes(int axis) const;
  double source_of(int axis, int64_t voxel) const;
  Grid filtered(VoxelDevice& device, const Grid& volume, int axis) const;
  Grid splined(VoxelDevice& device, Grid volume) const;

  Resampler resampler_;
  Index3 from_extents_;
  Index3 to_extents_ = {};
  Spacing from_;
  Spacing to_;
  int thick_axis_ = -1;  // across which nnU-Net takes the nearest slice, on the way there
  int thick_axis_back_ = -1;
};

}  // namespace cuboid
