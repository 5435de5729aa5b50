#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/tensor.hpp"
#include "jobs/volume/geometry.hpp"

namespace cuboid {

// Fails unless `path` ends in .nii, .nii.gz or .npy, which choose the format.
void check_volume_name(const std::string& path);

// `values` are [k, j, i], or [channels, k, j, i].
void write_volume(const std::string& path, const Tensor& values,
                  const std::optional<Geometry>& geometry, int threads);

// Floats [channels, k, j, i], written a box at a time. What no box covers is 0.
class VolumeFile {
 public:
  VolumeFile(std::string path, Extents extents, const std::optional<Geometry>& geometry);

  void write_box(const Tensor& box, const std::array<int64_t, 3>& start_kji);
  void commit(int threads);

 private:
  std::string path_;
  Extents extents_;
  AtomicFile file_;
  int64_t header_bytes_ = 0;
};

}  // namespace cuboid
