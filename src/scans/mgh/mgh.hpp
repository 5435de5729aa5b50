#pragma once

#include "scans/formats.hpp"

namespace cuboid {

// FreeSurfer's MGH, and MGZ, which is the same in gzip. Its frames become the channels.
const ScanFormat& mgh_format();

}  // namespace cuboid
