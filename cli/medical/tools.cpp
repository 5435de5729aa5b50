#include "tools.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>

#include "../command.hpp"
#include "../console.hpp"
#include "python_flags.hpp"

namespace cuboid::cli {

std::optional<int> run_medical_tool(const std::string& tool, const std::vector<std::string>& words,
                                    Execute execute) {
  try {
    if (tool == "nnUNetv2_predict" || tool == "nnUNetv2_predict_from_modelfolder")
      return nnunet_predict(words, execute);
    if (tool == "totalsegmentator" || tool == "TotalSegmentator")
      return total_segmentator(words, execute);
  } catch (const UsageError& error) {
    Console().message("error", printable(error.what()) + "; see `cuboid " + tool + " -h`");
    return kWrongUsage;
  }
  return std::nullopt;
}

Arguments segment_arguments() {
  static const Command kSegment = volume_commands().front();
  return {.command = &kSegment};
}

std::optional<std::string> dataset_folder(const std::string& root, const std::string& dataset) {
  const bool is_number = dataset.find_first_not_of("0123456789") == std::string::npos;
  std::string digits = dataset.substr(std::min(dataset.find_first_not_of('0'), dataset.size()));
  digits.insert(0, 3 - std::min<size_t>(digits.size(), 3), '0');
  std::vector<std::string> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(root, ignored)) {
    const std::string name = entry.path().filename();
    const bool matches = is_number ? name.starts_with("Dataset" + digits + "_") : name == dataset;
    if (matches && entry.is_directory(ignored)) found.push_back(entry.path());
  }
  if (found.size() > 1) {
    throw std::runtime_error("both \"" + found[0] + "\" and \"" + found[1] + "\" have the number " +
                             dataset + "; keep one");
  }
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

std::string all_digits(double value) {
  std::array<char, 32> digits = {};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

}  // namespace cuboid::cli
