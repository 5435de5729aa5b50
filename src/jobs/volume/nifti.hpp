#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/reporter.hpp"
#include "base/tensor.hpp"

namespace cuboid {

// Where the voxels lie, exactly as the header says it, so that labels land on their scan in any
// viewer, whichever of the two forms that viewer prefers.
struct Geometry {
  int nifti_version = 1;
  std::array<double, 4> pixdim = {1, 1, 1, 1};  // the qform's handedness, then i, j, k
  int units = 0;
  int qform_code = 0;
  int sform_code = 0;
  std::array<double, 6> qform = {};   // the quaternion's b, c, d and the offset
  std::array<double, 12> sform = {};  // three rows of the affine
};

struct Volume {
  Tensor voxels;  // [channels, k, j, i], so in the file's order; i runs fastest
  Geometry geometry;
};

// NIfTI-1 or NIfTI-2, as one file or a pair, or Analyze 7.5; gzipped or not, in either byte order.
// The voxels come as float32, with scl_slope applied. A fourth or fifth axis becomes the channels.
Volume read_nifti(const std::string& path, const Reporter& reporter);

// Fails unless `path` ends in .nii or .nii.gz.
void check_nifti_name(const std::string& path);

// `labels` are integers [k, j, i].
void write_label_nifti(const std::string& path, const Tensor& labels, const Geometry& geometry);

}  // namespace cuboid
