#pragma once

#include <string>
#include <vector>

namespace cuboid::importer::nnunet {

// What to take of a results folder.
struct Choices {
  std::vector<std::string> folds;  // numbers, or "all"; empty: every numbered one that is finished
  std::string checkpoint;          // its name in each fold; empty: the final one
  bool skips_previous_stage = false;  // of a cascade, whose labels are at hand
};

}  // namespace cuboid::importer::nnunet
