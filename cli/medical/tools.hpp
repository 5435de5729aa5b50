#pragma once

#include <optional>
#include <string>
#include <vector>

#include "../arguments.hpp"

// The command lines of tools that segment scans, translated onto `cuboid segment`.
namespace cuboid::cli {

// Runs a command, and gives its status.
using Execute = int (*)(const Arguments& arguments);

// `words` follow the tool's name. Gives the status, or nothing if `tool` is not one of these.
std::optional<int> run_medical_tool(const std::string& tool, const std::vector<std::string>& words,
                                    Execute execute);

int nnunet_predict(const std::vector<std::string>& words, Execute execute);
int total_segmentator(const std::vector<std::string>& words, Execute execute);

Arguments segment_arguments();  // with no file yet
// The folder in `root` of a data set with this number or name, or nothing.
std::optional<std::string> dataset_folder(const std::string& root, const std::string& dataset);
std::string all_digits(double value);

}  // namespace cuboid::cli
