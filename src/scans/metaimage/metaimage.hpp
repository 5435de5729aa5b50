#pragma once

#include "scans/formats.hpp"

namespace cuboid {

// MetaImage, as one file or a header with its voxels beside it; raw, compressed or text.
const ScanFormat& metaimage_format();

}  // namespace cuboid
