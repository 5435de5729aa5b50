#pragma once

#include <string>

#include "builder/model.hpp"
#include "jobs/volume/options.hpp"

namespace cuboid {

// Lays the sources over the model's own recipe, if it has one.
RecipeDocument gather_recipe(Model& model, const RecipeSources& sources);

// Says so if nnU-Net chose a postprocessing for the model, and `document` lacks it.
void mention_postprocessing(const Model& model, const RecipeDocument& document,
                            const RecipeSources& sources, const Reporter& reporter);

// Fails unless it says all that cannot be guessed, and says what to add.
Recipe complete_recipe(const RecipeDocument& document);

// For an engine that is being built, as far as its output's shape tells.
void check_label_count(const RecipeDocument& document, Model& model);

// A stripped engine has no graph to say what its scores are, so its recipe must.
void note_score_kinds(RecipeDocument& document, Model& model);

// Fails if the own recipe of `other`, under `sources`, prepares scans in another way.
void check_same_preparation(const std::string& model, const RecipeDocument& recipe, Model& other,
                            const RecipeSources& sources);

}  // namespace cuboid
