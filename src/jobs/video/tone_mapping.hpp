#pragma once

#include <span>

#include "jobs/video/picture.hpp"

namespace cuboid {

// Turns one pixel of HDR into what BT.709 shows for it. Levels run from 0 to 255 on both sides.
void tone_map(std::span<float, 3> levels, Transfer transfer);

}  // namespace cuboid
