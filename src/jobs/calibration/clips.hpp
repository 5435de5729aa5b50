#pragma once

#include <string>
#include <vector>

#include "builder/calibration/calibrate.hpp"
#include "jobs/video/options.hpp"
#include "recipes/document.hpp"

namespace cuboid {

// The clips that `classify` would give the model. Each path is a video, or a folder that has videos
// or folders of frames at any depth.
calibration::Data calibration_clips(const std::string& model, const std::vector<std::string>& paths,
                                    const RecipeDocument& recipe, ClassifyOptions options,
                                    const BuildOptions& build_options);

}  // namespace cuboid
