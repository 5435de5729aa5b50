#pragma once

#include <optional>

#include "base/json.hpp"
#include "jobs/volume/results.hpp"
#include "jobs/volume/score_files.hpp"
#include "scans/scan.hpp"

namespace cuboid {

// Writes all the results of one scan. None replaces an older file until all are whole.
class CaseWriter {
 public:
  // Keeps what it needs of `scan`.
  CaseWriter(Case files, const ScanFiles& scan, int threads);

  int64_t held_bytes() const { return std::ssize(shown_.voxels.bytes()); }

  // For a Labeller. Null if no scores are asked for.
  ScoreFiles* scores(const Labelling& labelling);
  void dump(const Tensor& prepared);
  // `labels` are [k, j, i]. `recipe` is committed with the results, and may be null. Gives the
  // report's list of labels.
  Json finish(const Tensor& labels, const LabelNames& names, const std::optional<Space>& space,
              AtomicFile* recipe);

 private:
  Case files_;
  std::array<int64_t, 3> kji_;
  std::optional<Geometry> geometry_;
  Volume shown_;
  int threads_;
  std::optional<ScoreFiles> scores_;
  std::optional<AtomicFile> dump_;
};

}  // namespace cuboid
