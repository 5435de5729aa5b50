#pragma once

#include <future>
#include <string>

#include "jobs/volume/preparation.hpp"
#include "jobs/volume/volume_file.hpp"

namespace cuboid {

// Blended scores for a box of the prepared tensor. Its slices are a ring.
struct ScoreSums {
  Grid sums;
  const float* weights = nullptr;  // null when the sums need no dividing
  Index3 corner = {};
};

struct Labels {
  Tensor values;     // uint8 or uint16, [k, j, i]
  std::string rule;  // how the scores became labels
};

// Turns scores into labels on the scan's grid, a box at a time. Several classes are arg-maxed, or
// are regions. One class is thresholded, unless it holds whole numbers, which are labels already.
class Labeller {
 public:
  // `logits` may be null.
  Labeller(VoxelDevice& device, const Prepared& prepared, const Index3& kji, const Recipe& recipe,
           int64_t classes, bool are_integers, VolumeFile* logits);

  bool takes_labels() const { return are_integers_; }
  bool interpolates() const { return interpolates_; }
  // Whether the one channel's meaning is left to its values.
  bool may_take_labels() const {
    return result_.type() == DType::kF32 && !are_integers_ && !recipe_.threshold;
  }
  const std::vector<voxels::Between>& places(int axis) const { return places_[axis]; }
  // `start` and `size` count places.
  void label(const ScoreSums& scores, const Index3& start, const Index3& size);
  Labels finish();

 private:
  voxels::Label step_for(const ScoreSums& scores, const Index3& start, const Index3& size) const;
  void write_logits(const ScoreSums& scores, const Index3& start, const Index3& size);
  Labels from_one_channel();

  VoxelDevice& device_;
  const Prepared& prepared_;
  const Recipe& recipe_;
  int64_t classes_;
  bool are_integers_;
  VolumeFile* logits_;
  std::array<std::vector<voxels::Between>, 3> places_;
  std::array<std::shared_ptr<const voxels::Between>, 3> device_places_;
  bool interpolates_ = false;
  std::shared_ptr<const int> regions_;
  Grid findings_;
  Grid result_;      // in the file's order: labels, or the scores of a single class
  Grid above_half_;  // regions with no threshold: the labels if the scores are probabilities
  Grid staged_logits_;
  std::future<Tensor> host_result_;
};

}  // namespace cuboid
