#pragma once

#include <span>
#include <string>
#include <vector>

#include "jobs/video/clip_steps.hpp"

namespace cuboid {

// Each rounds in its own way where it places clips, resizes and crops.
enum class Library : uint8_t { kTorchvision, kMmaction2, kPySlowFast, kTransformers };

struct Preset {
  std::string name;
  Library library = Library::kTorchvision;
  ClipSteps steps;
};

std::span<const Preset> presets();
std::vector<std::string> preset_names();

}  // namespace cuboid
