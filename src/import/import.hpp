#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/reporter.hpp"
#include "import/nnunet/choices.hpp"
#include "ir/graph.hpp"

namespace cuboid {

namespace importer::onnx {
struct NodeView;
}

struct ImportOptions {
  std::map<std::string, Extents> shapes;  // pins inputs, over whatever the file declares
  // The shapes of the data at hand. They pin what the file leaves open, and must agree with the
  // rest. Names that are not inputs are ignored.
  std::map<std::string, Extents> data_shapes;
  std::vector<std::string> outputs;  // empty: the model's own
  std::vector<std::string> cuts;     // inner tensors that become inputs
  std::string signature;             // of a SavedModel; empty: its default
  std::string weights;               // the weights file of a Keras architecture
  std::vector<std::string> plugins;  // shared libraries to load
  importer::nnunet::Choices nnunet;
  Reporter reporter;
  std::function<void(const importer::onnx::NodeView&)> on_onnx_node;
  MemoryFiles memory_files;  // may hold the model
};

// A node that cannot be imported.
struct ImportProblem {
  std::string node;
  std::string op;
  std::vector<std::string> input_types;  // "float32[1,3,depth,8,8]", or "?" behind another problem
  std::string reason;
  std::string advice;
  ErrorKind kind = ErrorKind::kUnsupported;  // kInvalid when the model or a shape is wrong
};

struct ImportResult {
  std::string format;  // "ONNX, opset 17"
  Graph graph;         // whole only when there are no problems
  std::vector<ImportProblem> problems;
  // Few formats say these.
  std::string recipe;                               // as an engine holds it
  std::vector<Graph> further;                       // the recipe's networks from 1 on
  std::optional<Precision> precision;               // that in which its own tool runs it on a GPU
  std::map<std::string, std::string> tensor_names;  // of the nodes' results, by the nodes' names
};

// Knows the format by content. Fails when the file cannot be read at all.
ImportResult try_import(const std::string& path, const ImportOptions& options);

// Fails with one message that lists every problem, if there is any.
void require_no_problems(const ImportResult& result, const std::string& path);

}  // namespace cuboid
