#pragma once

#include <array>
#include <string>

#include "scans/geometry.hpp"

namespace cuboid {

// Where a scan's voxels lie, as one tool reads its header.
struct Space {
  Affine affine = {};                  // to RAS
  std::array<double, 3> spacing = {};  // of i, j, k, in what that tool takes for millimetres
  double voxel_ml = 0;                 // in the header's own units, whatever the tool takes
  bool is_stated = false;  // else the header has no directions, and these are the tool's

  // Where i, j and k point most nearly, such as "LIA". Fails if the affine cannot tell.
  std::string orientation() const;
  // The furthest that a voxel of `other` lies from the same one here, in voxels.
  double distance_to(const Space& other, const std::array<int64_t, 3>& kji) const;
};

// `orient` is where the scan will be turned to, if anywhere. That changes nibabel's spacing.
Space space_of(const Geometry& geometry, Reader reader, const std::string& orient = "");

double column_length(const Affine& rows, int column);
// Whether any two axes are further from a right angle than this cosine.
bool is_sheared(const Affine& rows, double largest_cosine);
double determinant(const Affine& rows);
// From RAS to LPS, or back.
Affine with_xy_negated(Affine rows);
// For a picture: k becomes the normal of i and j.
Affine with_unit_normal(Affine rows);
// For a header of another format. Fails if it is flat or not finite.
Affine checked_affine(const Geometry& geometry);

// One axis of the file, maybe backwards. 0 is i.
struct FileAxis {
  int axis = 0;
  bool is_reversed = false;
};

// The axes of a file that points `from`, which point `to`.
std::array<FileAxis, 3> reorientation(const std::string& from, const std::string& to);

}  // namespace cuboid
