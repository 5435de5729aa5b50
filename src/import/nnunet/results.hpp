#pragma once

#include <string>
#include <vector>

#include "base/reporter.hpp"
#include "import/nnunet/choices.hpp"

// Where nnU-Net keeps things: DATASET/TRAINER__PLANS__CONFIGURATION/fold_N/checkpoint_final.pth.
namespace cuboid::importer::nnunet {

struct Fold {
  std::string name;  // "0" or "all"; empty for a checkpoint that lies by itself
  std::string checkpoint;
};

struct Results {
  std::string folder;  // of plans.json; empty for a checkpoint that lies by itself
  std::vector<Fold> folds;
};

// A results folder, one of its folds, or the data set's folder above it.
bool is_results_folder(const std::string& path);

// `path` is such a folder, or a checkpoint.
Results find_results(const std::string& path, const Choices& choices, const Reporter& reporter);

// The folder of a cascade's first stage.
std::string previous_stage_folder(const Results& second, const std::string& configuration,
                                  const std::string& previous_configuration);

// Each postprocessing.pkl of the results that `path` belongs to: a path as above, or plans.json.
std::vector<std::string> postprocessing_files(const std::string& path);

}  // namespace cuboid::importer::nnunet
