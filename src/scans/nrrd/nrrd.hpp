#pragma once

#include "scans/formats.hpp"

namespace cuboid {

// NRRD, as one file or a header with its voxels beside it; raw, gzipped or text.
const ScanFormat& nrrd_format();

}  // namespace cuboid
