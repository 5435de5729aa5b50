#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/tensor.hpp"
#include "jobs/volume/geometry.hpp"

namespace cuboid {

// A file of [k, j, i] or [channels, k, j, i]. Its name ends in .nii, .nii.gz or .npy, which chooses
// the format. Nothing is replaced until the file that finish() gives is committed.
class VolumeFile {
 public:
  VolumeFile(const std::string& path, DType type, Extents extents,
             const std::optional<Geometry>& geometry, int threads);

  // Either all of the values at once,
  AtomicFile& finish(const Tensor& values);
  // or floats with channels, a box at a time, over the values that fill() gave each channel.
  void fill(std::span<const float> values);
  void write_box(const Tensor& box, const std::array<int64_t, 3>& start_kji);
  AtomicFile& finish();

 private:
  AtomicFile& plain();

  Extents extents_;
  std::string header_;
  bool is_packed_;
  int threads_;
  AtomicFile file_;
  std::optional<AtomicFile> unpacked_;  // of boxes, since gzip is written in order
};

}  // namespace cuboid
