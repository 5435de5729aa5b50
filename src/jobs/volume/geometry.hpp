#pragma once

#include <array>
#include <cstdint>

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

// Whose reading of a header to follow. They differ where its sform, qform and pixdim disagree.
// With none named it is MONAI's, but with the header's units, and with no field that is not set.
enum class Reader : uint8_t { kMonai, kSimpleItk, kNibabel, kSform, kUnnamed };

}  // namespace cuboid
