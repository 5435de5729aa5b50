#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/tensor.hpp"
#include "scans/geometry.hpp"
#include "scans/zip_entry.hpp"

namespace cuboid {

// A file of floats, [channels, k, j, i], that is written a box at a time. Its name ends in .nii,
// .nii.gz, .npy or .npz. Nothing is replaced until the file that finish() gives is committed.
class ScoreFile {
 public:
  // `key` names the array in a .npz file: "logits" or "probabilities".
  ScoreFile(const std::string& path, const std::string& key, Extents extents,
            const std::optional<Geometry>& geometry, int threads);

  void fill(std::span<const float> values);  // one for each channel, before any box
  void write_box(const Tensor& box, const std::array<int64_t, 3>& start_kji);
  AtomicFile& finish();

 private:
  AtomicFile& plain();
  void read_back(int64_t begin, int64_t end,
                 const std::function<void(std::span<const std::byte>)>& take);

  Extents extents_;
  std::optional<ZipEntry> entry_;
  std::string header_;
  bool is_packed_;
  int threads_;
  AtomicFile file_;
  std::optional<AtomicFile> unpacked_;  // of boxes, since gzip is written in order
};

bool has_scores_ending(const std::string& path);
bool is_file_of_scores(const Bytes& content);  // that cuboid wrote

}  // namespace cuboid
