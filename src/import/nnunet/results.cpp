#include "import/nnunet/results.hpp"

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/parse.hpp"

namespace cuboid::importer::nnunet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFoldPrefix = "fold_";
constexpr const char* kFinal = "checkpoint_final.pth";
constexpr size_t kMostFolds = 64;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// Sorted, so that a run does not depend on the file system's order.
std::vector<std::string> names_in(const fs::path& folder, std::string_view prefix = "") {
  std::vector<std::string> names;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    if (std::string name = entry->path().filename(); name.starts_with(prefix))
      names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

// As it was typed, so that a link to a checkpoint or a fold counts where it lies.
fs::path whole(const fs::path& path) {
  std::error_code ignored;
  const fs::path normal = fs::absolute(path, ignored).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

bool has_plans(const fs::path& folder) { return is_there(folder / "plans.json"); }

// plans.pkl is nnU-Net 1's.
bool is_trained(const fs::path& folder) {
  return has_plans(folder) || is_there(folder / "plans.pkl") ||
         std::ranges::any_of(names_in(folder, kFoldPrefix), [&](const std::string& fold) {
           return !names_in(folder / fold, "checkpoint_").empty();
         });
}

bool is_fold(const fs::path& folder) {
  return whole(folder).filename().string().starts_with(kFoldPrefix) &&
         is_trained(whole(folder).parent_path());
}

std::vector<std::string> trained_within(const fs::path& dataset) {
  std::vector<std::string> names = names_in(dataset);
  std::erase_if(names, [&](const std::string& name) {
    return name.find("__") == std::string::npos || !is_trained(dataset / name);
  });
  return names;
}

// Empty where a data set has several.
fs::path folder_of(const fs::path& path) {
  if (!is_folder(path)) {
    const fs::path parent = whole(path).parent_path();
    if (is_fold(parent)) return parent.parent_path();
    return has_plans(parent) ? parent : fs::path();
  }
  if (is_trained(path)) return path;
  if (is_fold(path)) return whole(path).parent_path();
  const std::vector<std::string> names = trained_within(path);
  return names.size() == 1 ? path / names[0] : fs::path();
}

std::string checkpoints_text(const fs::path& fold) {
  std::vector<std::string> names = names_in(fold);
  std::erase_if(names, [](const std::string& name) { return !name.ends_with(".pth"); });
  return names.empty() ? "" : text("; --checkpoint can name {}", join(names, " or "));
}

std::vector<std::string> finished_folds(const fs::path& folder, const std::string& checkpoint,
                                        const Reporter& reporter) {
  const std::vector<std::string> names = names_in(folder, kFoldPrefix);
  std::vector<std::string> folds;
  std::vector<std::string> unfinished;
  for (const std::string& name : names) {
    const std::string fold = name.substr(kFoldPrefix.size());
    if (number<unsigned>(fold))
      (is_there(folder / name / checkpoint) ? folds : unfinished).push_back(fold);
  }
  const bool has_all = is_there(folder / "fold_all" / checkpoint);
  if (folds.empty() && !has_all) {
    fail("it has no fold_N/{}{}", checkpoint,
         names.empty() ? "; give the folder that nnU-Net's training wrote"
                       : checkpoints_text(folder / names[0]));
  }
  for (const std::string& fold : unfinished)
    reporter.warn(text("fold {} is left out, since it has no {}", fold, checkpoint));
  if (folds.empty()) return {"all"};
  if (has_all) reporter.note("fold_all is left out, as nnU-Net leaves it; --folds all takes it");
  return folds;
}

}  // namespace

bool is_results_folder(const std::string& path) {
  return is_folder(path) && (is_trained(path) || is_fold(path) || !trained_within(path).empty());
}

Results find_results(const std::string& path, const Choices& choices, const Reporter& reporter) {
  const bool is_file = !is_folder(path);
  const fs::path own_folder = is_file ? whole(path).parent_path() : whole(path);
  const bool is_one_fold = is_fold(own_folder);
  const std::string own_fold =
      is_one_fold ? own_folder.filename().string().substr(kFoldPrefix.size()) : "";
  if ((!choices.folds.empty() && (is_file || is_one_fold)) ||
      (is_file && !choices.checkpoint.empty()))
    fail("--folds and --checkpoint choose within a results folder; give that, or leave them out");
  const fs::path folder = folder_of(path);
  if (is_file) return {folder, {{own_fold, path}}};
  if (folder.empty()) {
    fail("this data set has several trained models; give the folder of one: {}",
         join(trained_within(path), ", "));
  }
  if (!has_plans(folder) && is_there(folder / "plans.pkl")) {
    fail(ErrorKind::kUnsupported,
         "these results are nnU-Net 1's, and cuboid reads nnU-Net 2's; export the network with "
         "torch.onnx.export, and give its recipe as flags");
  }
  const std::string checkpoint = choices.checkpoint.empty() ? kFinal : choices.checkpoint;
  std::vector<std::string> folds = is_one_fold ? std::vector{own_fold} : choices.folds;
  if (folds.empty()) folds = finished_folds(folder, checkpoint, reporter);
  if (folds.size() > kMostFolds)
    fail("it has {} folds, and the limit is {}", folds.size(), kMostFolds);
  Results results{.folder = folder};
  for (const std::string& fold : folds) {
    const fs::path place = folder / (std::string(kFoldPrefix) + fold);
    if (!is_folder(place)) {
      fail("it has no fold {}, only {}; choose with --folds", fold,
           join(names_in(folder, kFoldPrefix), ", "));
    }
    if (!is_there(place / checkpoint))
      fail("fold {} has no {}{}", fold, checkpoint, checkpoints_text(place));
    results.folds.push_back({fold, place / checkpoint});
  }
  return results;
}

std::string previous_stage_folder(const Results& second, const std::string& configuration,
                                  const std::string& previous_configuration) {
  std::error_code ignored;
  std::string wanted = "TRAINER__PLANS__" + previous_configuration;
  for (const fs::path& folder : {whole(second.folder), fs::canonical(second.folder, ignored)}) {
    const std::string name = folder.filename();
    if (second.folder.empty() || !name.ends_with("__" + configuration)) continue;
    wanted = name.substr(0, name.size() - configuration.size()) + previous_configuration;
    if (std::ranges::count(trained_within(folder.parent_path()), wanted) > 0)
      return folder.parent_path() / wanted;
  }
  fail(
      "it is the second stage of a cascade, and the first, {}, does not lie beside its folder; put "
      "it there, or give its labels with --previous-labels",
      wanted);
}

std::vector<std::string> postprocessing_files(const std::string& path) {
  constexpr const char* kName = "postprocessing.pkl";
  const fs::path folder = folder_of(path);
  if (folder.empty()) return {};
  if (is_there(folder / kName)) return {folder / kName};
  std::vector<std::string> files;
  for (const std::string& name : names_in(folder, "crossval_results_folds_")) {
    if (is_there(folder / name / kName)) files.push_back(folder / name / kName);
  }
  return files;
}

}  // namespace cuboid::importer::nnunet
