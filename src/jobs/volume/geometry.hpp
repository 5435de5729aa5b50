#pragma once

#include <array>
#include <string>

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

  // Three rows, from i, j, k to RAS millimetres. As in nibabel: the sform, else the qform, else
  // LAS.
  std::array<double, 12> affine() const;
  std::array<double, 3> spacing_mm() const;  // of i, j, k
  double voxel_ml() const;
  // Where i, j and k point most nearly, such as "LIA". Fails if the header cannot tell.
  std::string orientation() const;
};

// One axis of the file, maybe backwards. 0 is i.
struct FileAxis {
  int axis = 0;
  bool is_reversed = false;
};

// The axes of a file that points `from`, which point `to`.
std::array<FileAxis, 3> reorientation(const std::string& from, const std::string& to);

}  // namespace cuboid
