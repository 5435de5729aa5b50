#include <array>

#include "api/option_keys.hpp"

namespace cuboid::api {
namespace {

constexpr int kMostFrames = 4096;

std::vector<int64_t> sides(std::string_view value) {
  constexpr const char* kForm = "pixels, such as 256 or 128x171 (height by width)";
  std::vector<int64_t> pixels = positive_integers(value, kForm);
  if (pixels.size() > 2) fail("{}", kForm);
  return pixels;
}

std::array<double, 3> per_colour(std::string_view value, bool must_be_positive) {
  const char* form = must_be_positive ? "one number above 0, or three" : "one number, or three";
  std::vector<double> numbers = finite_numbers(value, form);
  if (numbers.size() == 1) numbers.resize(3, numbers[0]);
  if (numbers.size() != 3 || (must_be_positive && std::ranges::min(numbers) <= 0)) fail("{}", form);
  return {numbers[0], numbers[1], numbers[2]};
}

double between(std::string_view value, double lowest, double highest) {
  const std::optional<double> parsed = number<double>(value);
  if (!(parsed >= lowest && parsed <= highest)) fail("a number from {} to {}", lowest, highest);
  return *parsed;
}

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"preset", [](auto& all, auto value) { all.classify.preset = choice<Preset>(value, preset_names()); }},
    {"frames", [](auto& all, auto value) { all.classify.frames = integer_between(value, 1, kMostFrames); }},
    {"interval", [](auto& all, auto value) {
       all.classify.interval = integer_between(value, 1, kMostFrames); }},
    {"fps", [](auto& all, auto value) { all.classify.fps = between(value, 0, 1000); }},
    {"clips", [](auto& all, auto value) { all.classify.clips = integer_between(value, 1, kMostFrames); }},
    {"resize", [](auto& all, auto value) { all.classify.resize = sides(value); }},
    {"crop", [](auto& all, auto value) { all.classify.crop = sides(value); }},
    {"crops", [](auto& all, auto value) { all.classify.crops = 1 + (2 * choice<int>(value, {"1", "3"})); }},
    {"scale", [](auto& all, auto value) { all.classify.scale = between(value, 1e-6, 1e6); }},
    {"mean", [](auto& all, auto value) { all.classify.mean = per_colour(value, false); }},
    {"std", [](auto& all, auto value) { all.classify.deviation = per_colour(value, true); }},
    {"bgr", [](auto& all, auto value) { all.classify.bgr = flag(value); }},
    {"average", [](auto& all, auto value) {
       all.classify.averages_logits = choice<bool>(value, {"probabilities", "logits"}); }},
    {"top", [](auto& all, auto value) { all.classify.top = integer_between(value, 1, INT32_MAX); }},
    {"every", [](auto& all, auto value) { all.classify.every_seconds = between(value, 0.01, 1e6); }},
});
// clang-format on

}  // namespace

std::span<const Key> video_keys() { return kKeys; }

}  // namespace cuboid::api
