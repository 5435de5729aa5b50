#pragma once

#include "scans/formats.hpp"

namespace cuboid {

// A DICOM series in a folder, or one file, which may be enhanced. Labels are DICOM SEG.
const ScanFormat& dicom_format();

}  // namespace cuboid
