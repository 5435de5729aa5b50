#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/tensor.hpp"
#include "scans/geometry.hpp"

namespace cuboid {

// A file of floats, [channels, k, j, i], that is written a box at a time. Its name ends in .nii,
// .nii.gz or .npy. Nothing is replaced until the file that finish() gives is committed.
class ScoreFile {
 public:
  ScoreFile(const std::string& path, Extents extents, const std::optional<Geometry>& geometry,
            int threads);

  void fill(std::span<const float> values);  // one for each channel, before any box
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

bool is_file_of_scores(const Bytes& content);  // that cuboid wrote

}  // namespace cuboid
