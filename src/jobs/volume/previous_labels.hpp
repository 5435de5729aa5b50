#pragma once

#include <vector>

#include "jobs/volume/resampling.hpp"
#include "scans/scan.hpp"

namespace cuboid {

// The labels of a previous stage, on the host. They follow the scan through its steps.
class PreviousLabels {
 public:
  // `labels` are on the host. `body` is the scan's body_mask(), if they are to become channels.
  PreviousLabels(VoxelDevice& device, const Grid& labels, const std::optional<Tensor>& body);

  // The first and the last voxel of these labels on each axis, if there is any.
  std::optional<std::array<Index3, 2>> box_of(const std::vector<int>& labels) const;
  // With background where that lies outside.
  void take_part(const Index3& start, const Index3& size);
  // Each voxel takes the label whose map of 0 and 1 interpolates highest, as in nnU-Net.
  void resample(const Resampling& resampling);
  // `volume`, and then a channel of 0 and 1 for each of `labels`.
  Grid appended_to(const Grid& volume, const std::vector<int>& labels) const;

 private:
  int at(int64_t z, int64_t y, int64_t x) const {
    return values_[(((z * extents_[1]) + y) * extents_[2]) + x];
  }
  template <typename Label>
  void fill(const Index3& extents, const Label& label_at);

  VoxelDevice& device_;
  Index3 extents_ = {};
  std::vector<int> values_;
};

// The labels [k, j, i] in `path`, which must lie on the grid of `scan`. In a folder they have the
// name of the case's `output`, with any ending.
Tensor read_previous_labels(const std::string& path, const std::string& output,
                            const ScanFiles& scan, Reader reader);

}  // namespace cuboid
