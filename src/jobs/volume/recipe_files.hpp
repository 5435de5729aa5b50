#pragma once

#include <string>

#include "jobs/arrays/label_names.hpp"
#include "jobs/volume/options.hpp"

namespace cuboid {

// A recipe as a file or an engine holds it.
struct RecipeDocument {
  RecipeSettings settings;
  LabelNames names;

  Recipe parsed() const;
  std::string to_text() const;  // empty if it says nothing
};

// Lays the sources over the recipe that `model` holds, if that is an engine file.
RecipeDocument gather_recipe(const std::string& model, const RecipeSources& sources);

RecipeDocument read_nnunet_plans(const RecipeSources& sources);

// Fails if `other` is an engine whose own recipe, under `sources`, prepares scans in another way.
void check_same_preparation(const std::string& model, const RecipeDocument& recipe,
                            const std::string& other, const RecipeSources& sources);

}  // namespace cuboid
