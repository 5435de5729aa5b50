#pragma once

#include "import/onnx/call.hpp"
#include "import/plugins/libraries.hpp"

namespace cuboid::importer::onnx {

// The operator that a plugin gives for this node, or null.
const PluginOperator* find_plugin(const Plugins& plugins, const NodeProto& node);

void import_plugin_node(Call& call, const PluginOperator& op);

}  // namespace cuboid::importer::onnx
