#include "recipes/clip_preprocessor.hpp"

#include <array>

#include <nlohmann/json.hpp>
#include "base/json.hpp"
#include "base/parse.hpp"

namespace cuboid {
namespace {

using nlohmann::json;
using PerColour = std::array<double, 3>;

constexpr int kLargestSide = 1 << 15;
constexpr int kPillowBilinear = 2;
constexpr int kPillowBicubic = 3;
constexpr PerColour kHalves = {0.5, 0.5, 0.5};
constexpr PerColour kImageNetMean = {0.485, 0.456, 0.406};
constexpr PerColour kImageNetDeviation = {0.229, 0.224, 0.225};

// What a class of transformers takes for a key that the file leaves out.
struct Family {
  std::string_view name;
  int short_side = 224;
  int crop = 224;
  int resample = kPillowBilinear;
  double rescale_factor = 1 / 255.0;
  PerColour mean = kHalves;
  PerColour deviation = kHalves;
  bool has_offset = false;       // it takes 1 away after rescaling
  bool sizes_from_crop = false;  // it ignores "size"
};

constexpr auto kFamilies = std::to_array<Family>({
    {.name = "VideoMAE"},
    {.name = "Timesformer", .mean = kImageNetMean, .deviation = kImageNetDeviation},
    {.name = "Vivit", .short_side = 256, .rescale_factor = 1 / 127.5, .has_offset = true},
    {.name = "VJEPA2",
     .crop = 256,
     .mean = kImageNetMean,
     .deviation = kImageNetDeviation,
     .sizes_from_crop = true},
    {.name = "CLIP",
     .resample = kPillowBicubic,
     .mean = {0.48145466, 0.4578275, 0.40821073},
     .deviation = {0.26862954, 0.26130258, 0.27577711}},
});

// Null stands for a key that is left out.
const json* find(const json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

[[noreturn]] void fail_value(const char* key, const json& value, const char* expected) {
  constexpr size_t kLongest = 80;
  fail("\"{}\" is {}, but must be {}", key, value.dump(-1, ' ', true).substr(0, kLongest),
       expected);
}

[[noreturn]] void fail_step(const std::string& found) {
  fail(
      ErrorKind::kUnsupported,
      "{}, which classify cannot follow; prepare the clips with transformers, and use `cuboid run`",
      found);
}

bool switch_of(const json& config, const char* key, bool usual) {
  const json* value = find(config, key);
  if (value != nullptr && !value->is_boolean()) fail_value(key, *value, "true or false");
  return value != nullptr ? value->get<bool>() : usual;
}

int whole_number(const char* key, const json& value) {
  const double side = value.is_number() ? value.get<double>() : 0;
  if (side < 1 || side > kLargestSide || side != static_cast<int>(side))
    fail_value(key, value, "a whole number from 1 to 32768");
  return static_cast<int>(side);
}

const Family& family_of(const json& config) {
  for (const char* key :
       {"video_processor_type", "image_processor_type", "feature_extractor_type"}) {
    const json* type = find(config, key);
    if (type == nullptr) continue;
    for (const Family& family : kFamilies) {
      for (const char* ending : {"VideoProcessor", "ImageProcessor", "ImageProcessorFast",
                                 "ImageProcessorPil", "FeatureExtractor"}) {
        if (*type == text("{}{}", family.name, ending)) return family;
      }
    }
    fail(ErrorKind::kUnsupported,
         "its processor is {}, and classify knows those of VideoMAE, TimeSformer, ViViT, X-CLIP "
         "and V-JEPA 2; give its steps as flags, with --preset transformers",
         type->dump(-1, ' ', true));
  }
  fail("it names no processor; give the model's preprocessor_config.json, not its config.json");
}

// One number, or the height and the width.
std::vector<int> sides_of(const json& config, const char* key, int usual) {
  const json* value = find(config, key);
  if (value == nullptr) return {usual};
  if (value->is_array() && value->size() == 2)
    return {whole_number(key, value->front()), whole_number(key, value->back())};
  if (!value->is_object()) return {whole_number(key, *value)};
  const auto given = std::ranges::count_if(*value, [](const json& v) { return !v.is_null(); });
  const json* shortest = find(*value, "shortest_edge");
  const json* height = find(*value, "height");
  const json* width = find(*value, "width");
  if (given == 1 && shortest != nullptr) return {whole_number(key, *shortest)};
  if (given == 2 && height != nullptr && width != nullptr)
    return {whole_number(key, *height), whole_number(key, *width)};
  fail_step(text("\"{}\" is neither a shortest_edge alone nor a height and a width", key));
}

std::string sides_text(const std::vector<int>& sides) {
  return sides.size() == 1 ? text("{}", sides[0]) : text("{}x{}", sides[0], sides[1]);
}

void add_geometry(RecipeSettings& settings, const json& config, const Family& family) {
  if (!switch_of(config, "do_resize", true)) fail_step("it does not resize frames");
  std::vector<int> crop = sides_of(config, "crop_size", family.crop);
  const std::vector<int> resize = family.sizes_from_crop
                                      ? std::vector{crop[0] * 256 / 224}
                                      : sides_of(config, "size", family.short_side);
  if (!switch_of(config, "do_center_crop", true)) {
    if (resize.size() == 1) fail_step("it does not crop, so each video has a size of its own");
    crop = resize;
  }
  if (crop.front() > resize.front() || crop.back() > resize.back())
    fail_step(text("it pads frames of {} to a crop of {}", sides_text(resize), sides_text(crop)));
  const json* given = find(config, "resample");
  const json resample = given != nullptr ? *given : json(family.resample);
  if (resample != kPillowBilinear && resample != kPillowBicubic)
    fail_step("\"resample\" is neither 2 (bilinear) nor 3 (bicubic)");
  settings["resize"] = sides_text(resize);
  settings["crop"] = sides_text(crop);
  settings["resample"] = resample == kPillowBicubic ? "pillow-bicubic" : "pillow-bilinear";
}

PerColour per_colour(const json& config, const char* key, const PerColour& usual) {
  const json* value = find(config, key);
  if (value == nullptr) return usual;
  const json list = value->is_array() ? *value : json::array({*value, *value, *value});
  if (list.size() != 3 || !std::ranges::all_of(list, &json::is_number))
    fail_value(key, *value, "one number, or three");
  return list.get<PerColour>();
}

void add_levels(RecipeSettings& settings, const json& config, const Family& family) {
  const bool rescales = switch_of(config, "do_rescale", true);
  double factor = rescales ? family.rescale_factor : 1;
  if (const json* given = find(config, "rescale_factor"); rescales && given != nullptr) {
    if (!given->is_number() || *given <= 0) fail_value("rescale_factor", *given, "above 0");
    factor = given->get<double>();
  }
  PerColour mean = {};
  PerColour deviation = {1, 1, 1};
  if (switch_of(config, "do_normalize", true)) {
    mean = per_colour(config, "image_mean", family.mean);
    deviation = per_colour(config, "image_std", family.deviation);
  }
  if (family.has_offset && rescales && switch_of(config, "offset", true)) {
    for (double& each : mean) each += 1;
  }
  settings["scale"] = text("{:.12g}", 1 / factor);
  settings["mean"] = text("{},{},{}", mean[0], mean[1], mean[2]);
  settings["std"] = text("{},{},{}", deviation[0], deviation[1], deviation[2]);
}

void add_sampling(RecipeSettings& settings, const json& config) {
  if (!switch_of(config, "do_sample_frames", false)) return;
  if (find(config, "fps") != nullptr)
    fail_step("it samples by \"fps\", so each video has a count of frames of its own");
  if (const json* frames = find(config, "num_frames"))
    settings["frames"] = std::to_string(whole_number("num_frames", *frames));
}

void check_no_other_step(const json& config) {
  // transformers itself no longer reads the last, which ViViT's files still hold.
  constexpr auto kKnown =
      std::to_array<std::string_view>({"do_resize", "do_center_crop", "do_rescale", "do_normalize",
                                       "do_convert_rgb", "do_sample_frames", "do_zero_centering"});
  for (const auto& [key, value] : config.items()) {
    const bool is_step =
        key.starts_with("do_") || key == "use_square_size" || key == "default_to_square";
    if (is_step && value != false && !value.is_null() && std::ranges::count(kKnown, key) == 0)
      fail_step(text("it sets {}", json_string(key)));
  }
}

}  // namespace

RecipeSettings preprocessor_settings(const std::string& content) {
  const json root = parse_json(content);
  const json* nested = find(root, "video_processor");
  if (nested == nullptr) nested = find(root, "image_processor");
  const json& config = nested != nullptr ? *nested : root;
  const Family& family = family_of(config);
  check_no_other_step(config);
  RecipeSettings settings = {{"preset", "transformers"}};
  add_geometry(settings, config, family);
  add_levels(settings, config, family);
  add_sampling(settings, config);
  return settings;
}

}  // namespace cuboid
