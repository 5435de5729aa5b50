#pragma once

#include <vector>

#include "jobs/video/clip_steps.hpp"
#include "jobs/video/picture.hpp"

namespace cuboid {

// Packed RGB from 0 to 255, not yet rounded. Pixels have their centres at halves.
std::vector<float> resampled(const Picture& picture, int64_t height, int64_t width,
                             Resample resample);

}  // namespace cuboid
