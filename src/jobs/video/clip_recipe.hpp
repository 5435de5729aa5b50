#pragma once

#include <string>
#include <vector>

#include "ir/signature.hpp"
#include "jobs/video/options.hpp"

namespace cuboid {

// Each rounds in its own way where it places clips, resizes and crops.
enum class Library : uint8_t { kTorchvision, kMmaction2, kPySlowFast };

// One input of a model. SlowFast has two, of which one takes only some of the frames.
struct Pathway {
  Extents extents;
  bool channels_last = false;
  std::vector<int> frames;  // of the clip
};

struct ClipRecipe {
  Library library = Library::kTorchvision;
  int frames = 0;
  int interval = 1;  // between the frames of a clip
  double fps = 0;    // the rate at which the interval counts; 0 for the video's own
  int clips = 1;
  std::vector<int64_t> resize;  // the short side, or the height and width
  std::array<int64_t, 2> crop = {};
  int crops = 1;
  double scale = 1;  // the model gets (level / scale - mean) / deviation
  std::array<double, 3> mean = {};
  std::array<double, 3> deviation = {1, 1, 1};
  bool bgr = false;
  std::vector<Pathway> pathways;

  std::vector<std::pair<std::string, std::string>> steps() const;  // for the report
};

// Fails, saying what to change, unless the model takes clips as the options ask.
ClipRecipe clip_recipe(const ClassifyOptions& options, const std::string& model,
                       const Signature& signature);

}  // namespace cuboid
