#pragma once

#include <string>
#include <vector>

#include "ir/signature.hpp"
#include "jobs/video/clip_layout.hpp"
#include "jobs/video/presets.hpp"

namespace cuboid {

// One input of a model. SlowFast has two, of which one takes only some of the frames.
struct Pathway {
  ClipShape shape;
  std::vector<int> frames;  // of the clip
  bool takes_bytes = false;
};

struct ClipRecipe {
  std::string preset;  // or none
  Library library = Library::kTorchvision;
  int frames = 0;
  int interval = 1;  // between the frames of a clip, or kSpread
  double fps = 0;    // the rate at which the interval counts; 0 for the video's own
  int clips = 1;
  std::vector<int64_t> resize;  // the short side, or the height and width
  Resample resample = Resample::kBilinear;
  std::array<int64_t, 2> crop = {};
  int crops = 1;
  double scale = 1;  // the model gets (level / scale - mean) / deviation
  PerColour mean = {};
  PerColour deviation = {1, 1, 1};
  bool bgr = false;
  bool averages_logits = false;
  std::vector<Pathway> pathways;

  std::vector<std::pair<std::string, std::string>> steps() const;  // for the report
};

// Each step comes from the settings, else from the model's shape, else from the preset. Fails,
// saying what to type, if one is missing or does not suit the model.
ClipRecipe clip_recipe(const ClipSettings& settings, const std::string& model,
                       const Signature& signature);

}  // namespace cuboid
