#include "import/import.hpp"

#include <unistd.h>

#include <utility>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/printable.hpp"
#include "import/file_kind.hpp"
#include "import/keras/import_keras.hpp"
#include "import/onnx/import_onnx.hpp"
#include "import/tensorflow/import_tensorflow.hpp"

namespace cuboid {
namespace {

using importer::FileKind;

// A SavedModel is named by its folder, and so is an unpacked .keras.
std::string main_file(const std::string& path) {
  for (const char* name : {"/saved_model.pb", "/saved_model.pbtxt", "/config.json"}) {
    if (access((path + name).c_str(), F_OK) == 0) return path + name;
  }
  return path;
}

bool is_keras(FileKind kind) {
  return kind == FileKind::kKerasHdf5 || kind == FileKind::kKerasArchive ||
         kind == FileKind::kKerasJson;
}

void check_options_apply(FileKind kind, const ImportOptions& options) {
  if (!options.weights.empty() && !is_keras(kind)) {
    fail("--weights applies to a Keras model, which this is not; leave it out");
  }
  if (!options.signature.empty() && kind != FileKind::kSavedModel) {
    fail("--signature applies to a SavedModel, which this is not; leave it out");
  }
  if (!options.cuts.empty() && kind == FileKind::kOnnx) {
    fail(ErrorKind::kUnsupported,
         "--cut applies to Keras and TensorFlow models; cut an ONNX model with "
         "onnx.utils.extract_model");
  }
}

ImportResult import_file(const Bytes& content, const std::string& file,
                         const ImportOptions& options) {
  const FileKind kind = importer::kind_of_file(content.chars());
  check_options_apply(kind, options);
  if (is_keras(kind)) return importer::keras::import_keras(content, kind, file, options);

  if (kind == FileKind::kGraphDef || kind == FileKind::kSavedModel) {
    const bool is_saved_model = kind == FileKind::kSavedModel;
    return importer::tensorflow::import_tensorflow(content, file, is_saved_model, options);
  }

  return importer::onnx::import_onnx(content, file, options);
}

std::string problem_text(const ImportProblem& problem) {
  const std::string inputs =
      problem.input_types.empty() ? "" : " on " + join(problem.input_types, ", ");
  return text("node \"{}\" ({}){}: {}; {}", problem.node, problem.op, inputs, problem.reason,
              problem.advice);
}

}  // namespace

ImportResult try_import(const std::string& path, const ImportOptions& options) {
  const std::string file = main_file(path);
  const Bytes content = map_file(file);
  try {
    ImportResult result = import_file(content, file, options);
    release_pages(content);  // most weights have been copied into another layout
    return result;
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", path, error.what());
  }
}

Graph import_model(const std::string& path, const ImportOptions& options) {
  ImportResult result = try_import(path, options);
  if (result.problems.empty()) return std::move(result.graph);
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
