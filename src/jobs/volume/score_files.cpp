#include "jobs/volume/score_files.hpp"

namespace cuboid {

ScoreFiles::ScoreFiles(const ExtraFiles& paths, const Labelling& labelling,
                       const std::array<int64_t, 3>& kji, const std::optional<Geometry>& geometry,
                       int threads) {
  logits_.emplace(paths.logits, Extents{labelling.classes, kji[0], kji[1], kji[2]}, geometry,
                  threads);
}

void ScoreFiles::fill(std::span<const float> background) { logits_->fill(background); }

void ScoreFiles::write_box(const Tensor& box, const std::array<int64_t, 3>& start_kji) {
  logits_->write_box(box, start_kji);
}

std::vector<AtomicFile*> ScoreFiles::finish() { return {&logits_->finish()}; }

}  // namespace cuboid
