#pragma once

#include <string>
#include <vector>

#include "builder/calibration/calibrate.hpp"
#include "jobs/volume/options.hpp"

namespace cuboid {

// For each of the model's networks, some of the windows that `segment` would give it. Each path is
// a scan or a folder of them.
std::vector<calibration::Data> calibration_windows(const std::string& model,
                                                   const std::vector<std::string>& paths,
                                                   const SegmentOptions& options,
                                                   const BuildOptions& build_options);

}  // namespace cuboid
