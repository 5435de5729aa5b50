#include "jobs/video/presets.hpp"

namespace cuboid {
namespace {

constexpr PerColour grey(double level) { return {level, level, level}; }

constexpr PerColour kKineticsMean = {0.43216, 0.394666, 0.37645};
constexpr PerColour kKineticsDeviation = {0.22803, 0.22145, 0.216989};
constexpr PerColour kImageNetMeanLevels = {123.675, 116.28, 103.53};
constexpr PerColour kImageNetDeviationLevels = {58.395, 57.12, 57.375};

}  // namespace

// As each library tests its weights for Kinetics, or for UCF-101 in the case of C3D.
std::span<const Preset> presets() {
  using enum Library;
  // clang-format off
  static const std::vector<Preset> kPresets = {
      {"torchvision", kTorchvision,
       {.frames = 16, .fps = 15, .clips = 5, .resize = {128, 171}, .crop = {112},
        .scale = 255, .mean = kKineticsMean, .deviation = kKineticsDeviation}},
      {"torchvision-s3d", kTorchvision,
       {.frames = 128, .fps = 15, .clips = 1, .resize = {256, 256}, .crop = {224},
        .scale = 255, .mean = kKineticsMean, .deviation = kKineticsDeviation}},
      {"torchvision-mvit", kTorchvision,
       {.frames = 16, .fps = 7.5, .clips = 5, .resize = {256}, .crop = {224},
        .scale = 255, .mean = grey(0.45), .deviation = grey(0.225)}},
      {"torchvision-swin", kTorchvision,
       {.frames = 32, .fps = 15, .clips = 12, .resize = {256}, .crop = {224},
        .scale = 255, .mean = {{0.485, 0.456, 0.406}}, .deviation = {{0.229, 0.224, 0.225}}}},
      {"mmaction2", kMmaction2,
       {.frames = 32, .interval = 2, .clips = 10, .resize = {256}, .crop = {256}, .crops = 3,
        .scale = 1, .mean = kImageNetMeanLevels, .deviation = kImageNetDeviationLevels}},
      {"mmaction2-x3d", kMmaction2,
       {.frames = 16, .interval = 5, .fps = 30, .clips = 10, .resize = {256}, .crop = {256},
        .crops = 3, .scale = 1, .mean = grey(114.75), .deviation = grey(57.38)}},
      {"mmaction2-c3d", kMmaction2,
       {.frames = 16, .interval = 1, .clips = 10, .resize = {128}, .crop = {112},
        .scale = 1, .mean = {{104, 117, 128}}, .deviation = grey(1)}},
      {"mmaction2-mvit", kMmaction2,
       {.frames = 16, .interval = 4, .clips = 5, .resize = {224}, .crop = {224},
        .scale = 1, .mean = grey(114.75), .deviation = grey(57.375)}},
      {"mmaction2-swin", kMmaction2,
       {.frames = 32, .interval = 2, .clips = 4, .resize = {224}, .crop = {224}, .crops = 3,
        .scale = 1, .mean = kImageNetMeanLevels, .deviation = kImageNetDeviationLevels}},
      {"pyslowfast", kPySlowFast,
       {.frames = 32, .interval = 2, .fps = 30, .clips = 10, .resize = {256}, .crop = {256},
        .crops = 3, .scale = 255, .mean = grey(0.45), .deviation = grey(0.225)}},
      // Sizes and levels differ from model to model, and come from its preprocessor_config.json.
      {"transformers", kTransformers,
       {.interval = kSpread, .clips = 1, .resample = Resample::kPillowBilinear}},
      {"raw", kTorchvision, {.interval = 1, .scale = 1, .mean = grey(0), .deviation = grey(1)}},
  };
  // clang-format on
  return kPresets;
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const Preset& preset : presets()) names.push_back(preset.name);
  return names;
}

}  // namespace cuboid
