#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "import/onnx/model.hpp"

namespace cuboid::importer::onnx {

// A node's inputs, and what its subgraphs take from outside themselves.
std::vector<std::string_view> names_read(const NodeProto& node);

// The nodes that `wanted` needs, each after those that it reads, and otherwise in the file's
// order. Fails on a cycle, or on a tensor that two nodes write.
std::vector<const NodeProto*> needed_nodes(const GraphProto& graph,
                                           std::span<const std::string_view> wanted);

}  // namespace cuboid::importer::onnx
