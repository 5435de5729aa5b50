#pragma once

#include <map>
#include <string>
#include <unordered_set>
#include <variant>
#include <vector>

#include "base/tensor.hpp"
#include "import/onnx/tensors.hpp"

namespace cuboid::exporter {

using Name = std::string;  // of a tensor in the file

struct Subgraph {
  std::string encoded;
};
using Attributes = std::vector<std::pair<
    std::string, std::variant<int64_t, float, std::string, Extents, std::vector<float>, Subgraph>>>;

struct OnnxNode {
  std::string op;
  std::vector<Name> inputs;
  std::vector<Name> outputs;  // the first is also the node's name
  Attributes attributes;
};

struct OnnxPort {
  Name name;
  DType type;
  std::vector<std::variant<int64_t, std::string>> shape;
};

using importer::onnx::onnx_type;

// Gathers nodes and constants, and encodes them as onnx.proto says.
class OnnxWriter {
 public:
  void reserve(const Name& name) { taken_.insert(name); }
  Name fresh_name(const std::string& hint);
  Name constant(const Tensor& value, const std::string& hint);
  // The reference lasts until the next node is added.
  OnnxNode& add(OnnxNode node) { return graphs_.back().emplace_back(std::move(node)); }
  OnnxNode* producer(const Name& name);  // in the open graph; null if there is none

  // Nodes go to the subgraph until it ends. Constants stay in the main graph, which it can see.
  void begin_subgraph() { graphs_.emplace_back(); }
  Subgraph end_subgraph(const std::vector<OnnxPort>& inputs, const std::vector<OnnxPort>& outputs);

  std::string model(int opset, const std::vector<OnnxPort>& inputs,
                    const std::vector<OnnxPort>& outputs) const;

 private:
  std::vector<std::vector<OnnxNode>> graphs_ = {{}};
  std::vector<std::pair<Name, Tensor>> constants_;
  std::map<std::string, Name> small_constants_;
  std::unordered_set<Name> taken_;
  std::map<std::string, int> counts_;
};

}  // namespace cuboid::exporter
