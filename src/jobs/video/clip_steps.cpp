#include "jobs/video/clip_steps.hpp"

#include <algorithm>

#include "base/parse.hpp"
#include "jobs/video/presets.hpp"
#include "recipes/clip_preprocessor.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid {
namespace {

constexpr int kMostFrames = 4096;

std::vector<int64_t> sides(std::string_view value) {
  constexpr const char* kForm = "pixels, such as 256 or 128x171 (height by width)";
  std::vector<int64_t> pixels = positive_integers(value, kForm);
  if (pixels.size() > 2) fail("{}", kForm);
  return pixels;
}

PerColour per_colour(std::string_view value, bool must_be_positive) {
  const char* form = must_be_positive ? "one number above 0, or three" : "one number, or three";
  std::vector<double> numbers = finite_numbers(value, form);
  if (numbers.size() == 1) numbers.resize(3, numbers[0]);
  if (numbers.size() != 3 || (must_be_positive && std::ranges::min(numbers) <= 0)) fail("{}", form);
  return {numbers[0], numbers[1], numbers[2]};
}

int interval_of(std::string_view value) {
  if (value == "spread") return kSpread;
  const int interval = number<int>(value).value_or(0);
  if (interval < 1 || interval > kMostFrames)
    fail("a whole number from 1 to {}, or spread", kMostFrames);
  return interval;
}

std::string preset_of(std::string_view value) {
  const std::vector<std::string> names = preset_names();
  if (!value.ends_with(".json") && std::ranges::count(names, value) == 0)
    fail("one of {}, or transformers' preprocessor_config.json", join(names, ", "));
  return std::string(value);
}

std::string layout_of(std::string_view value) {
  std::string letters;
  for (const unsigned char letter : value) letters += static_cast<char>(std::toupper(letter));
  if (letters.starts_with('B')) letters[0] = 'N';
  choice<int>(letters, {"NCTHW", "NTCHW", "NTHWC", "NVCTHW", "NVTCHW", "NVTHWC"});
  return letters;
}

ClipSettings read_preprocessor(const std::string& path) {
  const std::string content = read_typed_text(path);
  try {
    ClipSettings settings = preprocessor_settings(content);
    parse_clip_steps(settings);
    return settings;
  } catch (const Error& error) {
    fail(error.kind(), "cannot take a preset from \"{}\": {}", path, error.what());
  }
}

}  // namespace

std::vector<std::string> resample_names() {
  return {"bilinear", "pillow-bilinear", "pillow-bicubic"};
}

double number_between(std::string_view value, double lowest, double highest) {
  const std::optional<double> parsed = number<double>(value);
  if (!(parsed >= lowest && parsed <= highest)) fail("a number from {} to {}", lowest, highest);
  return *parsed;
}

void set_clip_step(ClipSteps& steps, std::string_view key, std::string_view value) {
  if (key == "preset") steps.preset = preset_of(value);
  if (key == "layout") steps.layout = layout_of(value);
  if (key == "frames") steps.frames = integer_between(value, 1, kMostFrames);
  if (key == "interval") steps.interval = interval_of(value);
  if (key == "fps") steps.fps = number_between(value, 0, 1000);
  if (key == "clips") steps.clips = integer_between(value, 1, kMostFrames);
  if (key == "resize") steps.resize = sides(value);
  if (key == "resample") steps.resample = choice<Resample>(value, resample_names());
  if (key == "crop") steps.crop = sides(value);
  if (key == "crops") steps.crops = 1 + (2 * choice<int>(value, {"1", "3"}));
  if (key == "scale") steps.scale = number_between(value, 1e-6, 1e6);
  if (key == "mean") steps.mean = per_colour(value, false);
  if (key == "std") steps.deviation = per_colour(value, true);
  if (key == "bgr") steps.bgr = flag(value);
  if (key == "average") steps.averages_logits = choice<bool>(value, {"probabilities", "logits"});
}

ClipSteps parse_clip_steps(const ClipSettings& settings) {
  ClipSteps steps;
  for (const auto& [key, value] : settings) {
    if (std::ranges::count(kClipKeys, key) == 0) {
      fail("the recipe for clips has \"{}\", but its keys are {}", key,
           join({kClipKeys.begin(), kClipKeys.end()}, ", "));
    }
    try {
      set_clip_step(steps, key, value);
    } catch (const Error& expected) {
      fail("\"{}\" is \"{}\" in the recipe for clips, but takes {}", key, value, expected.what());
    }
  }
  return steps;
}

std::string preset_file(const ClipSettings& settings) {
  const auto found = settings.find("preset");
  return found != settings.end() && found->second.ends_with(".json") ? found->second : "";
}

ClipSettings layered_clip_settings(ClipSettings stored, const ClipSettings& typed) {
  if (typed.contains("preset"))
    std::erase_if(stored, [](const auto& each) { return each.first != "layout"; });
  if (const std::string path = preset_file(stored); !path.empty())
    fail("a recipe names no other file, but its preset is \"{}\"; give that as --preset", path);
  // These two answer one question, so a stored one must not qualify a typed one.
  if (typed.contains("fps") && stored.contains("interval") && stored["interval"] == "spread")
    stored.erase("interval");
  ClipSettings settings = typed;
  if (const std::string path = preset_file(typed); !path.empty()) {
    settings.erase("preset");
    settings.merge(read_preprocessor(path));
  }
  settings.merge(stored);
  return settings;
}

}  // namespace cuboid
