#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "jobs/volume/file_options.hpp"
#include "jobs/volume/recipe.hpp"

namespace cuboid {

// Where a recipe comes from, beside an engine. A later source lies over an earlier one.
struct RecipeSources {
  std::string plans;  // nnU-Net's, with the next two
  std::string dataset;
  std::string configuration;
  std::string file;
  std::string labels;  // a file of names
  RecipeSettings flags;
};

struct SegmentOptions {
  RecipeSources recipe;
  std::string saved_recipe;
  std::vector<std::string> ensemble;  // more models, whose scores are averaged with the first's
  std::optional<double> nan_as;
  int64_t memory_bytes = 0;
  FileOptions files;
};

}  // namespace cuboid
