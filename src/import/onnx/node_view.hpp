#pragma once

#include <optional>
#include <string>
#include <vector>

#include "import/onnx/call.hpp"

namespace cuboid::importer::onnx {

// A node as its file has it, with what is known of its inputs, for a look before it is imported.
struct NodeView {
  const std::string& name;
  const NodeProto& node;
  int64_t opset;
  const std::vector<NamedAttribute>& attributes;
  const std::vector<Binding>& inputs;
  std::vector<bool> is_stored;  // for each input: it is an initializer, or a Constant's
};

}  // namespace cuboid::importer::onnx
