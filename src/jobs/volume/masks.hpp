#pragma once

#include <deque>
#include <span>

#include "jobs/volume/results.hpp"
#include "scans/formats.hpp"

namespace cuboid {

// A file of 0 and 1 for each label that has a name or a voxel, in the case's folder of masks. The
// caller commits those that are given back. `counts` has the voxels of each label.
std::deque<AtomicFile> write_masks(const Case& files, const LabelMap& map,
                                   std::span<const int64_t> counts);

}  // namespace cuboid
