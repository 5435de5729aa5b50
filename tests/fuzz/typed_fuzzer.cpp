// The files that people type: labels, recipes and transformers' presets.
#include "fuzz/harness.hpp"
#include "jobs/volume/recipe.hpp"
#include "recipes/clip_preprocessor.hpp"
#include "recipes/typed_text.hpp"

namespace cuboid::fuzz {

void read(const Bytes& input) {
  const std::string path = scratch_file("typed", input.chars());
  is_refused([&] {
    const LabelNames names = read_label_names(path);
    if (parse_recipe(RecipeDocument{.names = names}.to_text()).names != names)
      report_fault("the names change when they are stored");
    for (const int64_t classes :
         {std::ssize(names) - 1, std::ssize(names), std::ssize(names) + 1}) {
      is_refused([&] { names_of_classes(names, classes); });
      is_refused([&] { names_of_labels(names, classes); });
    }
  });
  const std::string content = read_typed_text(path);
  is_refused([&] { preprocessor_settings(content); });
  const RecipeDocument document = parse_recipe(content);
  document.to_text();
  const Recipe recipe = whole_recipe_of(document.scan);
  recipe.added_channels();
  recipe.mirrored();
}

bool mutate(std::string& /*input*/, Random& /*random*/) { return false; }

}  // namespace cuboid::fuzz
