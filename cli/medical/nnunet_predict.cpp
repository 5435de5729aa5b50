#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "../console.hpp"
#include "python_flags.hpp"
#include "tools.hpp"

namespace cuboid::cli {
namespace {

namespace fs = std::filesystem;
using enum PythonFlags::Takes;

constexpr const char* kUsage =
    R"(Usage: nnUNetv2_predict -i SCANS -o LABELS -d DATASET -c CONFIGURATION [options]

cuboid's translation of nnU-Net's command, which needs no Python. The model lies under $nnUNet_results.

  -d DATASET              Its number or its name
  -c CONFIGURATION        Such as 3d_fullres
  -tr TRAINER, -p PLANS   The defaults are nnUNetTrainer and nnUNetPlans
  -m FOLDER               The results folder, in place of those four
  -f 0 1 ...              The folds, or all; the default is 0 to 4
  -chk NAME               The default is checkpoint_final.pth
  -step_size SHARE        Of a window, from one to the next; the default is 0.5
  --disable_tta           Do not mirror
  --save_probabilities    Also write CASE.npz
  --continue_prediction   Skip the cases that are done
  -prev_stage_predictions FOLDER
                          A cascade's first labels; without them, the first stage runs too
  -num_parts N -part_id I Take every N-th case, from the I-th
  -device cuda|cpu        The default is the GPU, if there is one
  --disable_progress_bar  Show no notes or progress
  -npp, -nps, --not_on_device and --verbose are accepted, and have no effect.
)";

constexpr auto kFlags = std::to_array<PythonFlags::Flag>({
    {"-i", kOne},
    {"-o", kOne},
    {"-d", kOne},
    {"-c", kOne},
    {"-tr", kOne},
    {"-p", kOne},
    {"-m", kOne},
    {"-f", kSeveral},
    {"-chk", kOne},
    {"-step_size", kOne},
    {"--disable_tta"},
    {"--save_probabilities"},
    {"--continue_prediction", kNothing, "--c"},
    {"-prev_stage_predictions", kOne},
    {"-num_parts", kOne},
    {"-part_id", kOne},
    {"-device", kOne},
    {"--disable_progress_bar"},
    {"-npp", kOne},
    {"-nps", kOne},
    {"--not_on_device"},
    {"--verbose"},
    {"--help", kNothing, "-h"},
});

std::string results_folder(const PythonFlags& flags) {
  if (flags.has("-m")) return flags.needed("-m");
  const std::string dataset = flags.needed("-d");
  const std::string name = flags.value("-tr", "nnUNetTrainer") + "__" +
                           flags.value("-p", "nnUNetPlans") + "__" + flags.needed("-c");
  const char* root = std::getenv("nnUNet_results");  // NOLINT(concurrency-mt-unsafe): one thread
  if (root == nullptr || *root == '\0')
    throw std::runtime_error("nnUNet_results is not set; set it, or give the folder with -m");
  const std::optional<std::string> folder = dataset_folder(root, dataset);
  if (!folder) {
    throw std::runtime_error("there is no data set " + dataset + " in \"" + root +
                             "\"; check -d and nnUNet_results");
  }
  if (fs::is_directory(fs::path(*folder) / name)) return fs::path(*folder) / name;
  std::string present;
  for (const auto& entry : fs::directory_iterator(*folder)) {
    if (entry.is_directory()) present += " " + entry.path().filename().string();
  }
  throw std::runtime_error("\"" + *folder + "\" has no " + name +
                           "; check -tr, -p and -c. It has:" + present);
}

void translate(const PythonFlags& flags, Arguments& arguments) {
  const auto set = [&](const char* key, const std::string& value) {
    arguments.options.emplace_back(key, value);
  };
  std::string folds;
  for (const std::string& fold : flags.values("-f")) folds += (folds.empty() ? "" : ",") + fold;
  set("folds", folds.empty() ? "0,1,2,3,4" : folds);
  const double step = flags.number("-step_size", 0.5);
  if (step <= 0 || step > 1) throw UsageError("-step_size takes a share above 0, and up to 1");
  set("overlap", all_digits(1 - step));
  set("postprocess", "false");
  if (flags.has("--disable_tta")) set("mirror", "false");
  if (flags.has("--save_probabilities")) {
    set("probabilities", arguments.output);
    set("scores-ending", ".npz");
  }
  if (flags.has("--continue_prediction")) set("resume", "true");
  if (flags.has("-num_parts") || flags.has("-part_id"))
    set("part", flags.value("-part_id", "0") + "/" + flags.value("-num_parts", "1"));
  for (const auto& [flag, key] : {std::pair("-chk", "checkpoint"), std::pair("-device", "device"),
                                  std::pair("-prev_stage_predictions", "previous-labels")}) {
    if (flags.has(flag)) set(key, flags.needed(flag));
  }
  arguments.quiet = flags.has("--disable_progress_bar");
}

std::string content_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}

// nnU-Net's commands for postprocessing and evaluating look for these beside the labels.
void copy_descriptions(const fs::path& model, const fs::path& output) {
  for (const char* name : {"plans.json", "dataset.json"}) {
    if (!fs::exists(model / name)) continue;
    if (fs::copy_file(model / name, output / name, fs::copy_options::skip_existing) ||
        content_of(model / name) == content_of(output / name))
      continue;
    Console().message("warning", printable("\"" + (output / name).string() +
                                           "\" is not this model's, and stays as it is"));
  }
}

}  // namespace

int nnunet_predict(const std::vector<std::string>& words, Execute execute) {
  const PythonFlags flags(kFlags, words);
  if (flags.has("--help")) {
    std::fputs(kUsage, stdout);
    return kSuccess;
  }
  Arguments arguments = segment_arguments();
  arguments.files = {flags.needed("-i")};
  arguments.output = flags.needed("-o");
  translate(flags, arguments);
  arguments.model = results_folder(flags);
  if (!fs::is_directory(arguments.files[0])) {
    throw std::runtime_error("-i takes a folder of scans, and \"" + arguments.files[0] +
                             "\" is none; for one scan, use `cuboid segment`");
  }
  const int status = execute(arguments);
  if (fs::is_directory(arguments.output)) copy_descriptions(arguments.model, arguments.output);
  return status;
}

}  // namespace cuboid::cli
