#pragma once

#include <array>
#include <cstdint>

#include "base/bytes.hpp"

namespace cuboid {

struct ScanFormat;

// Three rows, from i, j, k to millimetres.
using Affine = std::array<double, 12>;

// Where a scan's voxels lie.
struct Geometry {
  Affine to_ras = {-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 0};
  bool is_stated = true;            // else the file gives no directions, and `to_ras` has ITK's
  double millimetres_per_unit = 1;  // of the file's own numbers
  // What the file says, for its own format to read. Labels in that format repeat it, and so land
  // on their scan in any viewer, however that viewer reads it.
  const ScanFormat* format = nullptr;
  Bytes header;
};

// Whose reading of a NIfTI header to follow. They differ where its sform, qform and pixdim
// disagree. With none named it is MONAI's, but with the header's units, and with no field that is
// not set.
enum class Reader : uint8_t { kMonai, kSimpleItk, kNibabel, kSform, kUnnamed };

}  // namespace cuboid
