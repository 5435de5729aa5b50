#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jobs/video/options.hpp"

namespace cuboid {

constexpr int kSpread = 0;  // an interval: as long as spreads a clip over the whole video

// Pillow's filters widen as they shrink a picture, and the first does not.
enum class Resample : uint8_t { kBilinear, kPillowBilinear, kPillowBicubic };

using PerColour = std::array<double, 3>;

// What a preset or the user says of clips. What neither says is left empty.
struct ClipSteps {
  std::string preset;
  std::string layout;  // such as NCTHW
  std::optional<int> frames;
  std::optional<int> interval;
  std::optional<double> fps;
  std::optional<int> clips;
  std::vector<int64_t> resize;  // the short side, or the height and width
  std::optional<Resample> resample;
  std::vector<int64_t> crop;  // a square's side, or the height and width
  std::optional<int> crops;
  std::optional<double> scale;
  std::optional<PerColour> mean;
  std::optional<PerColour> deviation;
  bool bgr = false;
  bool averages_logits = false;
};

constexpr auto kClipKeys = std::to_array<std::string_view>(
    {"preset", "layout", "frames", "interval", "fps", "clips", "resize", "resample", "crop",
     "crops", "scale", "mean", "std", "bgr", "average"});

std::vector<std::string> resample_names();
double number_between(std::string_view value, double lowest, double highest);

// Fails with what the key takes.
void set_clip_step(ClipSteps& steps, std::string_view key, std::string_view value);
ClipSteps parse_clip_steps(const ClipSettings& settings);

// The file that `settings` name as their preset, or nothing.
std::string preset_file(const ClipSettings& settings);

// Flags override what a recipe stores, and a preset among them replaces its steps. A preset that is
// a file gives way to what the file says, so the result holds no path.
ClipSettings layered_clip_settings(ClipSettings stored, const ClipSettings& typed);

}  // namespace cuboid
