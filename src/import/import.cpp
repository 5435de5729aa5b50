#include "import/import.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/os/paths.hpp"
#include "base/printable.hpp"
#include "import/file_kind.hpp"
#include "import/keras/import_keras.hpp"
#include "import/monai_bundle.hpp"
#include "import/nnunet/import_nnunet.hpp"
#include "import/nnunet/results.hpp"
#include "import/onnx/import_onnx.hpp"
#include "import/tensorflow/import_tensorflow.hpp"

namespace cuboid {
namespace {

using importer::FileKind;

struct ModelFile {
  std::string path;  // of a folder's main file, where it has one
  Bytes content;
  FileKind kind;
};

// The options that only some formats take.
enum Takes : uint8_t { kWeights = 1, kSignature = 2, kCuts = 4, kFolds = 8 };

struct Format {
  FileKind kind;
  int takes;
  ImportResult (*read)(const ModelFile& file, const ImportOptions& options);
};

ImportResult read_onnx(const ModelFile& file, const ImportOptions& options) {
  return importer::onnx::import_onnx(file.content, file.path, options);
}

ImportResult read_keras(const ModelFile& file, const ImportOptions& options) {
  return importer::keras::import_keras(file.content, file.kind, file.path, options);
}

ImportResult read_tensorflow(const ModelFile& file, const ImportOptions& options) {
  const bool is_saved_model = file.kind == FileKind::kSavedModel;
  return importer::tensorflow::import_tensorflow(file.content, file.path, is_saved_model, options);
}

ImportResult read_nnunet(const ModelFile& file, const ImportOptions& options) {
  return importer::nnunet::import_results(file.path, options);
}

ImportResult read_task(const ModelFile& file, const ImportOptions& options) {
  return importer::nnunet::import_task(file.path, options);
}

constexpr auto kFormats = std::to_array<Format>({
    {FileKind::kOnnx, kCuts, read_onnx},
    {FileKind::kKerasHdf5, kWeights | kCuts, read_keras},
    {FileKind::kKerasArchive, kWeights | kCuts, read_keras},
    {FileKind::kKerasJson, kWeights | kCuts, read_keras},
    {FileKind::kGraphDef, kCuts, read_tensorflow},
    {FileKind::kSavedModel, kCuts | kSignature, read_tensorflow},
    {FileKind::kNnUnet, kFolds, read_nnunet},
    {FileKind::kTask, 0, read_task},
});

// A SavedModel is named by its folder, and so is an unpacked .keras.
std::string main_file(const std::string& path) {
  for (const char* name : {"/saved_model.pb", "/saved_model.pbtxt", "/config.json"}) {
    if (os::exists(path + name)) return path + name;
  }
  return path;
}

void check_options_apply(const Format& format, const ImportOptions& options) {
  const auto lacks = [&](Takes option) { return (format.takes & option) == 0; };
  if (!options.weights.empty() && lacks(kWeights)) {
    fail("--weights applies to a Keras model, which this is not; leave it out");
  }
  if (!options.signature.empty() && lacks(kSignature)) {
    fail("--signature applies to a SavedModel, which this is not; leave it out");
  }
  if (!options.cuts.empty() && lacks(kCuts)) {
    fail("--cut applies to ONNX, Keras and TensorFlow models, which this is not; leave it out");
  }
  if ((!options.nnunet.folds.empty() || !options.nnunet.checkpoint.empty()) && lacks(kFolds)) {
    fail("--folds and --checkpoint apply to nnU-Net's results, which this is not; leave them out");
  }
}

std::string problem_text(const ImportProblem& problem) {
  const std::string inputs =
      problem.input_types.empty() ? "" : " on " + join(problem.input_types, ", ");
  return text("node \"{}\" ({}){}: {}; {}", problem.node, problem.op, inputs, problem.reason,
              problem.advice);
}

}  // namespace

ImportResult try_import(const std::string& path, const ImportOptions& options) {
  ModelFile file = {path, {}, FileKind::kNnUnet};
  const bool is_held = options.memory_files.contains(path);
  const bool is_results = !is_held && importer::nnunet::is_results_folder(path);
  if (!is_held && !is_results) {
    file.path = main_file(path);
    importer::refuse_monai_bundle(file.path);
  }
  if (!is_results) file.content = map_file(file.path, options.memory_files);
  try {
    if (!is_results) file.kind = importer::kind_of_file(file.content.chars());
    const Format& format = *std::ranges::find(kFormats, file.kind, &Format::kind);
    check_options_apply(format, options);
    ImportResult result = format.read(file, options);
    release_pages(file.content);  // most weights have been copied into another layout
    return result;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path, error.what());
  }
}

void require_no_problems(const ImportResult& result, const std::string& path) {
  if (result.problems.empty()) return;
  std::vector<std::string> lines;
  bool is_valid = true;
  for (const ImportProblem& problem : result.problems) {
    lines.push_back(problem_text(problem));
    is_valid = is_valid && problem.kind == ErrorKind::kUnsupported;
  }
  const ErrorKind kind = is_valid ? ErrorKind::kUnsupported : ErrorKind::kInvalid;
  if (lines.size() == 1) fail(kind, "{}: {}", path, lines.front());
  for (std::string& line : lines) line.insert(0, "  ");
  lines.insert(lines.begin(), text("{}: {} nodes cannot be imported:", path, lines.size()));
  fail_with_lines(kind, lines);
}

}  // namespace cuboid
