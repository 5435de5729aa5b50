#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "builder/options.hpp"
#include "jobs/volume/intensity.hpp"

namespace cuboid {

struct SegmentOptions {
  Intensity intensity = Intensity::kNone;
  std::optional<double> threshold;  // for a model with one output channel
};

// Runs a model or an engine on a whole volume, in the file's voxel order, and writes the labels on
// the first scan's grid. The scans are the channels.
Json segment(const std::string& source, const std::vector<std::string>& scans,
             const std::string& output_path, const SegmentOptions& segment_options,
             BuildOptions options);

}  // namespace cuboid
