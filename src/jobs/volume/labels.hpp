#pragma once

#include <future>
#include <string>

#include "jobs/volume/preparation.hpp"
#include "jobs/volume/score_files.hpp"
#include "jobs/volume/scores.hpp"

namespace cuboid {

// Blended scores for a box of the prepared tensor. Its slices are a ring.
struct ScoreSums {
  Grid sums;
  const float* weights = nullptr;  // null when the sums need no dividing
  Index3 corner = {};
};

// Turns scores into labels on the scan's grid, a box at a time.
class Labeller {
 public:
  // `logits` may be null.
  Labeller(VoxelDevice& device, const Prepared& prepared, const Index3& kji,
           const Labelling& labelling, ScoreFiles* logits);

  bool takes_labels() const { return labelling_.are_labels; }
  const std::vector<voxels::Between>& places(int axis) const { return places_[axis]; }
  // Once for each slice of the sums, when it is finished and before it is labelled.
  void activate(const ScoreSums& scores, int64_t first_slice, int64_t slices);
  // `start` and `size` count places.
  void label(const ScoreSums& scores, const Index3& start, const Index3& size);
  Tensor finish();  // uint8 or uint16, [k, j, i]

 private:
  voxels::Label step_for(const ScoreSums& scores, const Index3& start, const Index3& size) const;
  void write_logits(const ScoreSums& scores, const Index3& start, const Index3& size);
  Tensor own_labels();

  VoxelDevice& device_;
  const Prepared& prepared_;
  const Labelling& labelling_;
  int64_t classes_;
  ScoreFiles* logits_;
  std::array<std::vector<voxels::Between>, 3> places_;
  std::array<std::shared_ptr<const voxels::Between>, 3> device_places_;
  bool interpolates_ = false;
  std::shared_ptr<const int> regions_;
  std::shared_ptr<const int> order_;
  Grid findings_;
  Grid result_;  // in the file's order: labels, as floats if they are the model's own
  Grid staged_logits_;
  std::future<Tensor> host_result_;
};

}  // namespace cuboid
