#include <array>

#include "api/option_keys.hpp"

namespace cuboid::api {
namespace {

std::string file(std::string_view value) { return not_empty(value, "a file"); }

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"logits", [](auto& all, auto value) { all.segment.files.extras.logits = file(value); }},
    {"preview", [](auto& all, auto value) { all.segment.files.extras.preview = file(value); }},
    {"dump-prepared", [](auto& all, auto value) {
       all.classify.dump = all.segment.files.extras.prepared = file(value); }},
});
// clang-format on

}  // namespace

std::span<const Key> scan_keys() { return kKeys; }

}  // namespace cuboid::api
