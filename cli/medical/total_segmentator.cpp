#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <nlohmann/json.hpp>
#include "../command.hpp"
#include "../tensorrt/scratch_folder.hpp"
#include "python_flags.hpp"
#include "tools.hpp"

namespace cuboid::cli {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using enum PythonFlags::Takes;
using Option = std::pair<std::string, std::string>;

constexpr const char* kTasks =
#include "tasks.inc"
    ;

constexpr double kCropMarginMm = 20;
constexpr double kSmallBlobMm3 = 200;

constexpr const char* kUsage = R"(Usage: TotalSegmentator -i SCAN -o FOLDER [options]

cuboid's translation of TotalSegmentator's command, which needs no Python. It uses the weights that
TotalSegmentator has downloaded, and reaches no network. Cite that tool's paper if you publish results.

  -ta, --task NAME            total (the default), total_mr or body
  -f, --fast; -ff, --fastest  One model, on larger voxels
  -ml, --ml                   Write one file of all labels, which -o names
  -rs, --roi_subset NAME ...  Only these labels, within the box that a coarse model finds for them
  -rc, --robust_crop          Find that box at 3 mm, not 6; so does -rsr NAME ...
  -s, --statistics [FILE]     Also write each label's volume and mean intensity
  -sii, --stats_include_incomplete
                              Also for labels that reach the scan's border
  -rmb, --remove_small_blobs [MM3]
                              Drop pieces of up to 200 mm3, or of up to this
  -ndm, --no_derived_masks    For body, leave out body.nii.gz and skin.nii.gz
  -d, --device gpu|gpu:N|cpu  The default is the GPU, if there is one
  -q, --quiet                 Show no notes or progress
  --save_task FILE            Only write the task, which `cuboid segment` and `cuboid build` take as a model
  -nr, -ns and -v are accepted, and have no effect.
)";

constexpr auto kFlags = std::to_array<PythonFlags::Flag>({
    {"-i", kOne},
    {"-o", kOne},
    {"--task", kOne, "-ta"},
    {"--fast", kNothing, "-f"},
    {"--fastest", kNothing, "-ff"},
    {"--ml", kNothing, "-ml"},
    {"--roi_subset", kSeveral, "-rs"},
    {"--roi_subset_robust", kSeveral, "-rsr"},
    {"--robust_crop", kNothing, "-rc"},
    {"--statistics", kOneOrNone, "-s"},
    {"--stats_include_incomplete", kNothing, "-sii"},
    {"--remove_small_blobs", kOneOrNone, "-rmb"},
    {"--no_derived_masks", kNothing, "-ndm"},
    {"--output_type", kSeveral, "-ot"},
    {"--device", kOne, "-d"},
    {"--quiet", kNothing, "-q"},
    {"--save_task", kOne},
    {"--nr_thr_resamp", kOne, "-nr"},
    {"--nr_thr_saving", kOne, "-ns"},
    {"--verbose", kNothing, "-v"},
    {"--help", kNothing, "-h"},
});

fs::path weights_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): one thread
    return fs::path(value != nullptr ? value : "");
  };
  if (const fs::path named = variable("TOTALSEG_WEIGHTS_PATH"); !named.empty()) return named;
  const fs::path own = variable("TOTALSEG_HOME_DIR");
  return (own.empty() ? variable("HOME") / ".totalsegmentator" : own) / "nnunet" / "results";
}

std::string keys_of(const json& object) {
  std::string keys;
  for (const auto& item : object.items()) keys += (keys.empty() ? "" : ", ") + item.key();
  return keys;
}

// Turns one of the files in tasks/ into a recipe that names its models.
class Task {
 public:
  explicit Task(const PythonFlags& flags) : flags_(flags), name_(flags.value("--task", "total")) {
    const json all = json::parse(kTasks);
    if (!all.contains(name_))
      throw UsageError("the task \"" + name_ +
                       "\" is not one of those that cuboid has: " + keys_of(all));
    task_ = all[name_];
    const auto names = task_.at("labels").get<std::vector<std::string>>();
    for (const std::string& name :
         flags.values(flags.has("--roi_subset_robust") ? "--roi_subset_robust" : "--roi_subset")) {
      if (!task_.contains("crop")) throw UsageError("the task " + name_ + " takes no --roi_subset");
      const auto found = std::ranges::find(names, name);
      if (found == names.end())
        throw UsageError("the task " + name_ + " has no label \"" + name + "\"");
      subset_.push_back(static_cast<int>(found - names.begin()) + 1);
    }
  }

  bool has_skin() const { return task_.value("skin", false); }

  json recipe() const {
    json recipe = stage(flags_.has("--fast")      ? "fast"
                        : flags_.has("--fastest") ? "fastest"
                                                  : "usual");
    recipe["format"] = 2;
    recipe["neighbours"] = 6;
    json& cleanup = recipe["cleanup"] = task_.value("cleanup", json::array());
    if (flags_.has("--remove_small_blobs")) {
      const double mm3 = flags_.number("--remove_small_blobs", kSmallBlobMm3);
      if (mm3 < 0) throw UsageError("--remove_small_blobs takes cubic millimetres, from 0");
      cleanup.push_back("drop-small " + all_digits(mm3 / 1000));
    }
    const json& names = task_.at("labels");
    for (int label = 1; label <= std::ssize(names); ++label) {
      if (is_wanted(label, label)) recipe["labels"][std::to_string(label)] = names[label - 1];
    }
    if (subset_.empty()) return recipe;
    std::string listed;
    for (const int label : subset_) listed += (listed.empty() ? "" : ",") + std::to_string(label);
    cleanup.push_back("keep-labels " + listed);
    const bool is_robust = flags_.has("--robust_crop") || flags_.has("--roi_subset_robust");
    recipe.update({{"previous", stage(is_robust ? "fast" : task_.at("crop").get<std::string>())},
                   {"crop-to-labels", listed},
                   {"crop-margin", kCropMarginMm},
                   {"truncate", true}});
    return recipe;
  }

 private:
  bool is_wanted(int first, int last) const {
    return subset_.empty() ||
           std::ranges::any_of(subset_, [&](int label) { return label >= first && label <= last; });
  }

  json stage(const std::string& speed) const {
    if (!task_.at("models").contains(speed))
      throw UsageError("the task " + name_ + " has no --" + speed);
    const json& models = task_["models"][speed];
    json parts = json::array();
    for (const json& part : models.at("parts")) {
      const auto [first, last] = part.at("labels").get<std::pair<int, int>>();
      if (!is_wanted(first, last)) continue;
      parts.push_back({{"model", model_folder(part.at("dataset"), models.at("trainer"))},
                       {"relabel", std::to_string(first) + "-" + std::to_string(last)},
                       {"overlap", task_.at("overlap")},
                       {"sums", "fp16"},
                       {"mirror", false}});
    }
    return {{"reader", "sform"},   {"orient", "RAS"},
            {"axes", "kji"},       {"spacing", models.at("spacing")},
            {"resampler", "zoom"}, {"parts", parts}};
  }

  static std::string model_folder(const std::string& dataset, const std::string& trainer) {
    const fs::path folder =
        weights_folder() / dataset / (trainer + "__nnUNetPlans__3d_fullres") / "fold_0";
    if (fs::is_directory(folder)) return fs::absolute(folder);
    throw std::runtime_error("there are no weights at \"" + folder.string() +
                             "\", and cuboid downloads nothing; get them with TotalSegmentator's "
                             "totalseg_download_weights, "
                             "or set TOTALSEG_WEIGHTS_PATH to the folder that holds " +
                             dataset);
  }

  const PythonFlags& flags_;
  std::string name_;
  json task_;
  std::vector<int> subset_;
};

void write_new(const std::string& path, const json& recipe) {
  if (fs::exists(path))
    throw std::runtime_error("\"" + path + "\" is there already; remove it first");
  std::ofstream file(path);
  file << recipe.dump(2) << "\n";
  if (!file.flush()) throw std::runtime_error("cannot write \"" + path + "\"");
}

std::string device_of(const std::string& named) {
  if (named == "gpu") return "auto";  // as in TotalSegmentator, the CPU stands in
  if (named.starts_with("gpu:")) return "cuda" + named.substr(3);
  if (named != "cpu") throw UsageError("--device takes gpu, gpu:N or cpu");
  return named;
}

}  // namespace

int total_segmentator(const std::vector<std::string>& words, Execute execute) {
  const PythonFlags flags(kFlags, words);
  if (flags.has("--help")) {
    std::fputs(kUsage, stdout);
    return kSuccess;
  }
  if (flags.has("--output_type") &&
      flags.values("--output_type") != std::vector<std::string>{"nifti"})
    throw UsageError("--output_type takes only nifti here");
  const Task task(flags);
  if (flags.has("--save_task")) {
    write_new(flags.needed("--save_task"), task.recipe());
    return kSuccess;
  }
  Arguments arguments = segment_arguments();
  Command command = *arguments.command;
  arguments.command = &command;
  const auto set = [&](const char* key, const std::string& value) {
    arguments.options.emplace_back(key, value);
  };
  arguments.files = {flags.needed("-i")};
  arguments.quiet = flags.has("--quiet");
  set("device", device_of(flags.value("--device", "gpu")));
  const fs::path output = flags.needed("-o");
  const fs::path folder = flags.has("--ml") ? fs::absolute(output).parent_path() : output;
  ScratchFolder scratch;
  arguments.model = scratch.file("task.json");
  write_new(arguments.model, task.recipe());
  if (flags.has("--ml")) {
    arguments.output = output;
    set("task-names", "true");
  } else {
    arguments.output = scratch.file("labels.nii") + ".gz";
    scratch.adopt(arguments.output);
    // The map of all labels is only a step on the way, so the report names the folder.
    command.text = [](const Arguments& given, const json& report) {
      json shown = report;
      shown["output"] = std::ranges::find(given.options, "task-masks", &Option::first)->second;
      return segment_arguments().command->text(given, shown);
    };
    set("task-masks", folder);
    if (task.has_skin() && !flags.has("--no_derived_masks")) set("task-skin", "true");
  }
  if (flags.has("--statistics")) {
    set("task-statistics", flags.value("--statistics", folder / "statistics.json"));
    if (flags.has("--fast")) set("task-measures-parts", "true");
    if (flags.has("--stats_include_incomplete")) set("task-measures-cut", "true");
  }
  const bool is_new = fs::create_directories(folder);
  try {
    return execute(arguments);
  } catch (const std::exception&) {
    if (std::error_code ignored; is_new) fs::remove(folder, ignored);  // if it is empty
    throw;
  }
}

}  // namespace cuboid::cli
