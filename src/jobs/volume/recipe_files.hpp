#pragma once

#include <string>

#include "builder/options.hpp"
#include "jobs/volume/options.hpp"

namespace cuboid {

// Lays the sources over the recipe that `model` holds, if that is an engine file.
RecipeDocument gather_recipe(const std::string& model, const RecipeSources& sources);

// Fails unless it says all that cannot be guessed, and says what to add.
Recipe complete_recipe(const RecipeDocument& document);

// For an engine that is being built, as far as its output's shape tells.
void check_label_count(const RecipeDocument& document, const std::string& model,
                       const BuildOptions& options);

// A stripped engine has no graph to say what its scores are, so its recipe must.
void note_score_kind(RecipeDocument& document, const std::string& model,
                     const BuildOptions& options);

RecipeDocument read_nnunet_plans(const RecipeSources& sources);

// Fails if `other` is an engine whose own recipe, under `sources`, prepares scans in another way.
void check_same_preparation(const std::string& model, const RecipeDocument& recipe,
                            const std::string& other, const RecipeSources& sources);

}  // namespace cuboid
