#pragma once

#include <span>
#include <string_view>

#include "api/options.hpp"
#include "base/parse.hpp"

namespace cuboid::api {

// `set` fails with what it expects; cuboid_options_set() adds the key and the value.
struct Key {
  std::string_view name;
  void (*set)(cuboid_options& all, std::string_view value);
};

std::span<const Key> build_keys();
std::span<const Key> array_keys();
std::span<const Key> scan_keys();
std::span<const Key> video_keys();
std::span<const Key> volume_keys();  // beside those of a recipe

}  // namespace cuboid::api
