#include <array>
#include <utility>

#include "api/option_keys.hpp"
#include "jobs/video/clip_steps.hpp"

namespace cuboid::api {
namespace {

// A step is kept as it is typed, since an engine may store it.
template <size_t kIndex>
void set_step(cuboid_options& all, std::string_view value) {
  ClipSteps trial;
  set_clip_step(trial, kClipKeys[kIndex], value);
  all.classify.clip[std::string(kClipKeys[kIndex])] = value;
}

// clang-format off
template <size_t... kIndices>
constexpr auto all_keys(std::index_sequence<kIndices...> /*steps*/) {
  return std::to_array<Key>({
      {kClipKeys[kIndices], set_step<kIndices>}...,
      {"top", [](auto& all, auto value) { all.classify.top = integer_between(value, 1, INT32_MAX); }},
      {"every", [](auto& all, auto value) {
         all.classify.every_seconds = number_between(value, 0.01, 1e6); }},
      {"frame-rate", [](auto& all, auto value) {
         all.classify.reading.frame_rate = number_between(value, 0.02, 1e5); }},
      {"allow-damage", [](auto& all, auto value) { all.classify.reading.allows_damage = flag(value); }},
  });
}
// clang-format on

constexpr auto kKeys = all_keys(std::make_index_sequence<kClipKeys.size()>());

}  // namespace

std::span<const Key> video_keys() { return kKeys; }

}  // namespace cuboid::api
