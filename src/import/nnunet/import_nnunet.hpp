#pragma once

#include <string>

#include "import/import.hpp"
#include "recipes/document.hpp"

namespace cuboid::importer::nnunet {

// One network that averages the folds, and its recipe. A cascade's first stage is a further one.
ImportResult import_results(const std::string& path, const ImportOptions& options);

// A recipe whose stages each name a results folder as their "model", and lie over its recipe.
ImportResult import_task(const std::string& path, const ImportOptions& options);

// For a network that comes from elsewhere. Empty arguments are found from where the plans lie.
RecipeDocument recipe_of_plans(const std::string& plans, const std::string& dataset,
                               const std::string& configuration);

// The steps of a postprocessing.pkl, as a recipe's "cleanup".
std::string read_postprocessing(const std::string& path);

}  // namespace cuboid::importer::nnunet
