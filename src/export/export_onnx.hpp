#pragma once

#include <map>
#include <string>
#include <vector>

#include "export/target.hpp"
#include "import/import.hpp"

namespace cuboid::exporter {

struct Exported {
  std::string file;  // of no use if there are problems
  int opset = 0;
  Graph graph;  // the file's, as cuboid imports it
  // What ONNX cannot say or the target still refuses, under the names of the model's own nodes.
  std::vector<ImportProblem> problems;
  std::vector<std::string> warnings;
};

// Writes an imported graph as standard ONNX, in the forms that the target's parser takes.
Exported export_onnx(const Graph& graph, Target target);

}  // namespace cuboid::exporter
