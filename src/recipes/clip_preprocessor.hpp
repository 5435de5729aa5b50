#pragma once

#include <string>

#include "recipes/document.hpp"

namespace cuboid {

// The settings for clips that transformers' preprocessor_config.json, or its
// video_preprocessor_config.json or processor_config.json, stands for. Fails for a step that they
// cannot express. The caller checks their ranges, and its message names the file.
RecipeSettings preprocessor_settings(const std::string& content);

}  // namespace cuboid
