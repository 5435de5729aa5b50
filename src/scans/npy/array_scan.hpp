#pragma once

#include "scans/formats.hpp"

namespace cuboid {

// A NumPy array, [k, j, i] or [channels, k, j, i]. It has no geometry.
const ScanFormat& npy_format();

}  // namespace cuboid
