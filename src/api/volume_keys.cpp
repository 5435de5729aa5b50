#include <array>

#include "api/option_keys.hpp"

namespace cuboid::api {
namespace {

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"intensity", [](auto& all, auto value) {
       all.segment.intensity = choice<Intensity>(value, {"none", "minmax", "zscore"}); }},
    {"threshold", [](auto& all, auto value) { all.segment.threshold = finite_number(value); }},
});
// clang-format on

}  // namespace

std::span<const Key> volume_keys() { return kKeys; }

}  // namespace cuboid::api
