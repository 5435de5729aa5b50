#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/volume/recipe.hpp"
#include "scans/scan.hpp"
#include "scans/space.hpp"
#include "voxels/voxel_device.hpp"

namespace cuboid {

// How one of the model's axes leads back to the file.
struct WayBack {
  FileAxis file;
  int64_t first = 0;  // the first voxel that was kept, counted in the model's direction
  std::vector<voxels::Between> places;  // of that voxel and the next ones, in the prepared tensor
};

struct Prepared {
  Grid voxels;  // floats, in the model's axis order
  std::array<WayBack, 3> way_back;
  std::array<double, 3> spacing = {};  // of `voxels`, in mm, where there is a space
  bool is_empty = false;               // the labels to crop to were not found, so all is background
  std::optional<Space> space;          // an array has none
  std::vector<std::pair<std::string, std::string>> applied;  // each step, and what it did

  // The part of a volume in the file's order that was kept, with the model's axes.
  Grid kept_part(const Grid& in_file_order) const;
};

// The same voxels with the model's axes.
Grid in_model_order(const Grid& in_file_order, const std::array<WayBack, 3>& axes);

// `previous` are the labels [k, j, i] of the previous stage, for a recipe that takes them.
Prepared prepare(VoxelDevice& device, ScanFiles scan, const std::optional<Tensor>& previous,
                 const Recipe& recipe, std::optional<double> nan_as, const Reporter& reporter);

std::string to_text(const Index3& extents);  // "64x128x128"

}  // namespace cuboid
