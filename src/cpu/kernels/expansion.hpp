#pragma once

#include <vector>

#include "cpu/dense/affine_form.hpp"
#include "cpu/weight_cache.hpp"

namespace cuboid::cpu {

// The pointwise convolution that makes a depthwise one's input. It is computed a row at a time,
// into the place where that is staged, so its wide result is never stored.
class Expansion {
 public:
  // Its reads follow those of the depthwise convolution, from `first_read` on.
  Expansion(const Problem& pointwise, AffineForm epilogue, int first_read);

  int64_t channels() const { return channels_; }
  const float* input(const Arguments& arguments) const { return arguments.floats(first_read_); }

  // `rows` rows of `voxels` voxels, as [vectors, rows, voxels, lanes] with these strides.
  struct Patch {
    int64_t item;
    int64_t first_voxel;  // in the batch
    int64_t rows;
    int64_t voxels;
    int64_t source_row_voxels;
    float* target;
    int64_t vector_stride;
    int64_t row_stride;
  };
  void compute(const Arguments& arguments, const Patch& patch) const;

 private:
  int64_t first_vector(int64_t panel) const { return vectors_ * panel / panels_; }

  AffineForm epilogue_;
  int first_read_;
  int64_t channels_;
  int64_t filters_;
  int64_t lanes_;
  int64_t vectors_;
  int64_t panels_;
  PackedWeights packed_;
};

}  // namespace cuboid::cpu
