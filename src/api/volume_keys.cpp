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

// Python's lists of numbers come with x between them.
std::vector<std::string> with_folds(std::vector<std::string> names, std::string_view value) {
  for (const std::string_view typed :
       split(value, value.find('x') == std::string_view::npos ? ',' : 'x')) {
    const std::optional<unsigned> index = number<unsigned>(trimmed(typed));
    const std::string name = index ? std::to_string(*index) : std::string(trimmed(typed));
    if ((!index && name != "all") || std::ranges::count(names, name) > 0)
      fail("different folds, such as 0,1,2; or all, for the one that was trained on all cases");
    names.push_back(name);
  }
  return names;
}

// clang-format off
constexpr auto kKeys = std::to_array<Key>({
    {"recipe", [](auto& all, auto value) { all.segment.recipe.file = file(value); }},
    {"plans", [](auto& all, auto value) { all.segment.recipe.plans = plans_file(value); }},
    {"dataset", [](auto& all, auto value) { all.segment.recipe.dataset = file(value); }},
    {"configuration", [](auto& all, auto value) {
       all.segment.recipe.configuration = not_empty(value, "a name"); }},
    {"folds", [](auto& all, auto value) {
       all.build.nnunet.folds = with_folds(all.build.nnunet.folds, value); }},
    {"checkpoint", [](auto& all, auto value) { all.build.nnunet.checkpoint = file(value); }},
    {"postprocess", [](auto& all, auto value) { all.segment.recipe.postprocess = file(value); }},
    {"previous-labels", [](auto& all, auto value) {
       all.segment.previous_labels = file(value);
       all.build.nnunet.skips_previous_stage = true; }},
    {"task-masks", [](auto& all, auto value) { all.segment.task.masks = file(value); }},
    {"task-names", [](auto& all, auto value) { all.segment.task.stores_names = flag(value); }},
    {"task-skin", [](auto& all, auto value) { all.segment.task.adds_skin = flag(value); }},
    {"task-statistics", [](auto& all, auto value) { all.segment.task.statistics = file(value); }},
    {"task-measures-parts", [](auto& all, auto value) { all.segment.task.measures_parts = flag(value); }},
    {"task-measures-cut", [](auto& all, auto value) { all.segment.task.measures_cut = flag(value); }},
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
