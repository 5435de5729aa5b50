#pragma once

#include <optional>
#include <vector>

#include "import/common/builder.hpp"

namespace cuboid::importer {

// For indices [listed..., coordinates] that list every combination of some known positions along
// each axis, in row-major order: those positions. PyTorch writes such a grid for a slice that is
// assigned to, and for nearest-exact upsampling. The grid itself is never made.
std::optional<std::vector<Extents>> grid_positions(Value indices);

}  // namespace cuboid::importer
