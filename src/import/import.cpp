#include "import/import.hpp"

#include <sys/stat.h>

#include <utility>

#include "base/error.hpp"
#include "base/files.hpp"
#include "import/file_kind.hpp"
#include "import/onnx/import_onnx.hpp"

namespace cuboid {
namespace {

void refuse_folder(const std::string& path) {
  struct stat status = {};
  if (stat((path + "/saved_model.pb").c_str(), &status) == 0) {
    fail(ErrorKind::kUnsupported,
         "{}: this is a TensorFlow SavedModel; cuboid does not read these yet, so convert it to "
         "ONNX with tf2onnx",
         path);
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
  refuse_folder(path);
  const Bytes content = map_file(path);
  try {
    importer::refuse_other_formats(content.chars());
    return importer::onnx::import_onnx(content, path, options);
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
  fail(kind, "{}: {} nodes cannot be imported:\n  {}", path, lines.size(), join(lines, "\n  "));
}

}  // namespace cuboid
