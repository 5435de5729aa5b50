#pragma once

#include <optional>
#include <vector>

#include "jobs/volume/file_options.hpp"
#include "jobs/volume/scores.hpp"
#include "scans/score_file.hpp"

namespace cuboid {

// Takes a model's scores on the scan's grid, a box at a time, for the files that hold them.
class ScoreFiles {
 public:
  ScoreFiles(const ExtraFiles& paths, const Labelling& labelling, const std::array<int64_t, 3>& kji,
             const std::optional<Geometry>& geometry, int threads);

  void fill(std::span<const float> background);  // before any box
  void write_box(const Tensor& box, const std::array<int64_t, 3>& start_kji);
  std::vector<AtomicFile*> finish();

 private:
  Tensor probabilities_of(const Tensor& scores) const;

  bool are_logits_;
  bool are_regions_;
  int threads_;
  std::optional<ScoreFile> logits_;
  std::optional<ScoreFile> probabilities_;
};

}  // namespace cuboid
