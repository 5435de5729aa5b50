#pragma once

#include <optional>
#include <string>

#include "base/reporter.hpp"
#include "base/tensor.hpp"
#include "jobs/volume/geometry.hpp"

namespace cuboid {

struct Volume {
  Tensor voxels;  // as stored, [channels, k, j, i]; i runs fastest
  double slope = 1;
  double intercept = 0;
  bool channels_are_times = false;   // they lie on the fourth axis, not on the fifth
  std::optional<Geometry> geometry;  // a NumPy array has none
};

// NIfTI-1 or NIfTI-2, as one file or a pair, or Analyze 7.5; gzipped or not, in either byte order.
// A fourth or fifth axis becomes the channels. The caller's message names the file.
Volume read_nifti(const std::string& path, const Reporter& reporter);

// The file of a pair that `path` does not name, if it is there; the endings may be in any case.
std::string other_half(const std::string& path);

// By the mark in the header of a single file.
bool is_nifti_of_labels(const Bytes& file);
bool is_nifti_of_scores(const Bytes& file);

// What precedes the voxels in a single file. `extents` are [k, j, i] for labels, and
// [channels, k, j, i] for scores.
std::string nifti_header(DType type, const Extents& extents, const Geometry& geometry);

}  // namespace cuboid
