#include "jobs/volume/score_files.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/error.hpp"
#include "cpu/parallel.hpp"

namespace cuboid {
namespace {

// These two take [channels, count], and do the voxels from `begin` to `end`.
void sigmoid(const float* logits, float* result, int64_t channels, int64_t count, int64_t begin,
             int64_t end) {
  for (int64_t row = 0; row < channels * count; row += count) {
    for (int64_t i = row + begin; i < row + end; ++i) result[i] = 1 / (1 + std::exp(-logits[i]));
  }
}

void softmax(const float* logits, float* result, int64_t channels, int64_t count, int64_t begin,
             int64_t end) {
  const int64_t total = channels * count;
  for (int64_t voxel = begin; voxel < end; ++voxel) {
    float largest = -INFINITY;
    for (int64_t i = voxel; i < total; i += count) largest = std::max(largest, logits[i]);
    float sum = 0;
    for (int64_t i = voxel; i < total; i += count) sum += result[i] = std::exp(logits[i] - largest);
    for (int64_t i = voxel; i < total; i += count) result[i] /= sum;
  }
}

}  // namespace

ScoreFiles::ScoreFiles(const ExtraFiles& paths, const Labelling& labelling,
                       const std::array<int64_t, 3>& kji, const std::optional<Geometry>& geometry,
                       int threads)
    : are_logits_(labelling.kind == ScoreKind::kLogits),
      are_regions_(!labelling.regions.empty()),
      threads_(threads) {
  const Extents extents = {labelling.classes, kji[0], kji[1], kji[2]};
  if (!paths.logits.empty() && labelling.activates) {
    fail(
        "the recipe takes probabilities to the scan's grid, and no logits; ask for "
        "--probabilities, or add --invert scores");
  }
  if (!paths.logits.empty()) logits_.emplace(paths.logits, "logits", extents, geometry, threads);
  if (paths.probabilities.empty()) return;
  if (labelling.are_labels || labelling.kind == ScoreKind::kLabels)
    fail("the model gives labels, and no scores to make probabilities of; drop --probabilities");
  if (labelling.kind == ScoreKind::kUnknown) {
    fail(
        "the model's graph does not show whether it gives logits or probabilities; for "
        "--probabilities, say which with --scores");
  }
  probabilities_.emplace(paths.probabilities, "probabilities", extents, geometry, threads);
}

Tensor ScoreFiles::probabilities_of(const Tensor& scores) const {
  if (!are_logits_) return scores;
  Tensor result(DType::kF32, scores.extents());
  float* target = result.mutable_data<float>();
  const int64_t channels = scores.extents()[0];
  const int64_t count = scores.count() / channels;
  const auto convert = are_regions_ ? sigmoid : softmax;
  cpu::parallel_for(threads_, count, cpu::units_per_chunk(channels),
                    [&](int64_t begin, int64_t end, int) {
                      convert(scores.data<float>(), target, channels, count, begin, end);
                    });
  return result;
}

void ScoreFiles::fill(std::span<const float> background) {
  if (logits_) logits_->fill(background);
  if (!probabilities_) return;
  const Tensor shares =
      probabilities_of(Tensor(DType::kF32, {std::ssize(background)},
                              Bytes::copy_of(background.data(), background.size_bytes())));
  std::vector<float> values(shares.data<float>(), shares.data<float>() + shares.count());
  std::ranges::replace_if(values, [](float share) { return share < FLT_MIN; }, 0.0F);
  probabilities_->fill(values);
}

void ScoreFiles::write_box(const Tensor& box, const std::array<int64_t, 3>& start_kji) {
  if (logits_) logits_->write_box(box, start_kji);
  if (probabilities_) probabilities_->write_box(probabilities_of(box), start_kji);
}

std::vector<AtomicFile*> ScoreFiles::finish() {
  std::vector<AtomicFile*> files;
  if (logits_) files.push_back(&logits_->finish());
  if (probabilities_) files.push_back(&probabilities_->finish());
  return files;
}

}  // namespace cuboid
