#include <array>

#include "api/option_keys.hpp"

namespace cuboid::api {
namespace {

std::string file(std::string_view value) { return not_empty(value, "a file"); }

void set_part(BatchOptions& batch, std::string_view value) {
  const std::vector<std::string_view> words = split(value, '/');
  const int part = number<int>(words[0]).value_or(-1);
  const int parts = words.size() == 2 ? number<int>(words[1]).value_or(0) : 0;
  if (part < 0 || part >= parts) fail("I/N, where I runs from 0 to N-1");
  batch.part = part;
  batch.parts = parts;
}

std::string ending(std::string_view value) {
  return (value.starts_with('.') ? "" : ".") + not_empty(value, "a file's ending");
}

std::string scores_ending(std::string_view value) {
  const std::vector<std::string> endings = {".nii.gz", ".nii", ".npy", ".npz"};
  return endings[choice<size_t>(ending(value), endings)];
}

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"series", [](auto& all, auto value) {
       all.segment.files.series.push_back(not_empty(value, "a series' number or description")); }},
    {"probabilities", [](auto& all, auto value) {
       all.segment.files.extras.probabilities = file(value); }},
    {"masks", [](auto& all, auto value) {
       all.segment.files.extras.masks = not_empty(value, "a folder"); }},
    {"volumes", [](auto& all, auto value) { all.segment.files.volumes = file(value); }},
    {"output-ending", [](auto& all, auto value) {
       all.segment.files.batch.labels_ending = ending(value); }},
    {"scores-ending", [](auto& all, auto value) {
       all.segment.files.batch.scores_ending = scores_ending(value); }},
    {"resume", [](auto& all, auto value) { all.segment.files.batch.resume = flag(value); }},
    {"part", [](auto& all, auto value) { set_part(all.segment.files.batch, value); }},
    {"logits", [](auto& all, auto value) { all.segment.files.extras.logits = file(value); }},
    {"preview", [](auto& all, auto value) { all.segment.files.extras.preview = file(value); }},
    {"dump-prepared", [](auto& all, auto value) {
       all.classify.dump = all.segment.files.extras.prepared = file(value); }},
});
// clang-format on

}  // namespace

std::span<const Key> scan_keys() { return kKeys; }

}  // namespace cuboid::api
