#include <array>

#include "api/option_keys.hpp"
#include "base/files.hpp"

namespace cuboid::api {
namespace {

std::string file(std::string_view value) { return not_empty(value, "a file"); }

std::string plans_file(std::string_view value) {
  const std::string path = file(value);
  return is_folder(path) ? path + "/plans.json" : path;
}

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"recipe", [](auto& all, auto value) { all.segment.recipe.file = file(value); }},
    {"plans", [](auto& all, auto value) { all.segment.recipe.plans = plans_file(value); }},
    {"dataset", [](auto& all, auto value) { all.segment.recipe.dataset = file(value); }},
    {"configuration", [](auto& all, auto value) {
       all.segment.recipe.configuration = not_empty(value, "a name"); }},
    {"labels", [](auto& all, auto value) {
       all.classify.labels = all.segment.recipe.labels = file(value); }},
    {"save-recipe", [](auto& all, auto value) { all.segment.saved_recipe = file(value); }},
    {"ensemble", [](auto& all, auto value) { all.segment.ensemble.push_back(file(value)); }},
    {"nan-as", [](auto& all, auto value) { all.segment.nan_as = finite_number(value); }},
    {"memory", [](auto& all, auto value) { all.segment.memory_bytes = byte_count(value); }},
});
// clang-format on

}  // namespace

std::span<const Key> volume_keys() { return kKeys; }

}  // namespace cuboid::api
