#pragma once

#include <deque>
#include <span>

#include "jobs/volume/results.hpp"
#include "scans/formats.hpp"

namespace cuboid {

// Masks of a label map, one at a time. Each takes the place of the last, and only the slices that
// hold either are written, since most labels lie in a few.
class Masks {
 public:
  Masks(Tensor labels, int threads);

  const Tensor& of(int label) { return between(label, label); }
  const Tensor& foreground() { return between(1, UINT16_MAX); }

 private:
  const Tensor& between(int lowest, int highest);

  Tensor labels_;
  int threads_;
  Tensor mask_;
  std::vector<std::vector<uint16_t>> labels_of_slices_;  // in order
  std::vector<char> is_marked_;                          // for each slice of the mask
};

// A file of 0 and 1 for each label that has a name or a voxel, in the case's folder of masks. The
// caller commits those that are given back. `counts` has the voxels of each label.
std::deque<AtomicFile> write_masks(const Case& files, const LabelMap& map,
                                   std::span<const int64_t> counts);

}  // namespace cuboid
