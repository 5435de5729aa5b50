#pragma once

#include <string>

#include "scans/formats.hpp"

namespace cuboid {

// A PNG of the axial, coronal and sagittal slices through the middle of the labels [k, j, i], over
// the scan's first channel. The patient's right is on the right. Letters mark the sides, where the
// header gives them, and a legend names the labels that are seen.
std::string preview_png(const Volume& scan, const Tensor& labels, const LabelNames& names);

}  // namespace cuboid
