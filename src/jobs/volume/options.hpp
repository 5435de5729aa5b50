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
  std::string postprocess;  // "true", "false", or nnU-Net's file of it
  std::string file;
  std::string labels;  // a file of names
  RecipeSettings flags;
};

// What TotalSegmentator writes for one scan, beside the map of all labels.
struct TaskFiles {
  std::string masks;            // a folder, for a file for each label that has a name
  bool adds_skin = false;       // and for body.nii.gz and skin.nii.gz
  bool stores_names = false;    // in the header of a NIfTI map of all labels
  std::string statistics;       // a JSON file
  bool measures_parts = false;  // on the grid of the recipe's parts, not on the scan's
  bool measures_cut = false;    // also the labels that come near a face of the grid
};

struct SegmentOptions {
  RecipeSources recipe;
  std::string saved_recipe;
  std::vector<std::string> ensemble;  // more models, whose scores are averaged with the first's
  std::string previous_labels;        // a file or a folder, in place of running the previous stage
  std::optional<double> nan_as;
  int64_t memory_bytes = 0;
  FileOptions files;
  TaskFiles task;
};

}  // namespace cuboid
