#pragma once

#include <array>
#include <string>

#include "scans/space.hpp"

namespace cuboid {

// The fields of a NIfTI header that say where the voxels lie.
struct NiftiForms {
  int version = 1;
  std::array<double, 4> pixdim = {1, 1, 1, 1};  // the qform's handedness, then i, j, k
  int units = 0;
  int qform_code = 0;
  int sform_code = 0;
  std::array<double, 6> qform = {};  // the quaternion's b, c, d and the offset
  Affine sform = {};
};

Space space_of(const NiftiForms& forms, Reader reader, const std::string& orient);

// For a scan of another format. A qform cannot hold shear, so it gets the nearest rotation.
NiftiForms forms_of(const Geometry& geometry);

}  // namespace cuboid
