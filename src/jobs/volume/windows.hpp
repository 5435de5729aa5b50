#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "jobs/volume/recipe.hpp"
#include "voxels/steps.hpp"

namespace cuboid {

// The windows along one axis. One that is larger than the volume starts before it.
struct WindowsAlong {
  int64_t size = 0;
  std::vector<int64_t> starts;
};
WindowsAlong place_windows(Rule rule, double overlap, int64_t extent, int64_t size);

// A voxel's weight is the product of three of these, but at least least_weight().
std::vector<float> weight_profile(Rule rule, Blending blend, int64_t size);
float least_weight(Rule rule);

// Some neighbouring voxels of an axis of the scan, and what labelling them takes.
struct Strip {
  int64_t first = 0;  // of the places
  int64_t end = 0;
  int64_t first_voxel = 0;  // of the prepared tensor
  int64_t voxels = 0;
  std::span<const int64_t> starts;  // of the windows that reach those voxels
};

struct StripAxis {
  const WindowsAlong& windows;
  const std::vector<voxels::Between>& places;

  Strip strip(int64_t first, int64_t end) const;
};

// Cuts a plane into tiles of at most `most_voxels`, or of 2x2, so that the fewest windows run. A
// window that reaches several tiles runs for each.
std::array<std::vector<Strip>, 2> cut_plane(const StripAxis& rows, const StripAxis& columns,
                                            int64_t most_voxels);

}  // namespace cuboid
