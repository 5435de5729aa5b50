#pragma once

#include <optional>

#include "base/reporter.hpp"
#include "scans/dicom/stacks.hpp"
#include "scans/geometry.hpp"

namespace cuboid::dicom {

// Sorts the frames along their normal, as ITK does. Fails unless they are evenly spaced on a line.
// A single picture with no pixel spacing has no geometry.
std::optional<Geometry> place(std::vector<Frame>& frames, const Reporter& reporter);

}  // namespace cuboid::dicom
