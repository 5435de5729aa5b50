#include <array>

#include "api/option_keys.hpp"

namespace cuboid::api {
namespace {

constexpr int kMostRepeats = 1'000'000;

InputFile named_file(std::string_view value) {
  const size_t equals = value.find('=');
  if (equals == std::string_view::npos) return {.path = std::string(value)};
  if (equals == 0 || equals + 1 == value.size()) fail("a name and a file, such as x=clip.npy");
  return {std::string(value.substr(0, equals)), std::string(value.substr(equals + 1))};
}

double milliseconds(std::string_view value) {
  if (finite_number(value) < 0) fail("milliseconds, from 0");
  return finite_number(value);
}

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"inputs", [](auto& all, auto value) { all.inputs.push_back({.path = std::string(value)}); }},
    {"input", [](auto& all, auto value) { all.inputs.push_back(named_file(value)); }},
    {"repeats", [](auto& all, auto value) {
       all.bench.repeats = integer_between(value, 1, kMostRepeats); }},
    {"warm-up-ms", [](auto& all, auto value) { all.bench.warm_up_ms = milliseconds(value); }},
    {"duration-ms", [](auto& all, auto value) { all.bench.duration_ms = milliseconds(value); }},
    {"trace", [](auto& all, auto value) { all.bench.trace = flag(value); }},
    {"expected", [](auto& all, auto value) { all.model.expected = not_empty(value, "a file"); }},
    {"tolerance", [](auto& all, auto value) {
       all.build.calibration.tolerance = all.model.tolerance = finite_number(value); }},
    {"profile", [](auto& all, auto value) { all.bench.profile = flag(value); }},
});
// clang-format on

}  // namespace

std::span<const Key> array_keys() { return kKeys; }

}  // namespace cuboid::api
