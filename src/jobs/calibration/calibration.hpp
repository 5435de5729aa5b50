#pragma once

#include <string>

#include "base/json.hpp"
#include "builder/model.hpp"
#include "jobs/video/options.hpp"
#include "jobs/volume/options.hpp"

namespace cuboid {

// The first step of a build. If the options name calibration data, it quantises the model's
// networks, writes the cache, and leaves in `options` what the rest of the build should do.
// Gives a report for each network, or null. `engine_path` may be empty.
Json calibrate_for_build(Model& model, const std::string& engine_path, const SegmentOptions& scans,
                         const ClassifyOptions& videos, BuildOptions& options);

}  // namespace cuboid
