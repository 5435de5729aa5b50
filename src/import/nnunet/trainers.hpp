#pragma once

#include <optional>
#include <string>

namespace cuboid::importer::nnunet {

// What the name of an nnU-Net results folder says: TRAINER__PLANS__CONFIGURATION.
struct ResultsFolder {
  std::string trainer;
  std::string configuration;
};

// Of the folder that holds this file. Empty if it has another kind of name.
std::optional<ResultsFolder> results_folder_of(const std::string& plans);

// The axes that a trainer mirrors, as --allowed-mirrors takes them. Empty unless it is one of
// nnU-Net's own, or says so in its name.
std::optional<std::string> mirrors_of_trainer(const std::string& trainer, bool is_2d);

}  // namespace cuboid::importer::nnunet
