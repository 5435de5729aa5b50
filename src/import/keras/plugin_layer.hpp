#pragma once

#include "import/keras/call.hpp"
#include "import/plugins/libraries.hpp"

namespace cuboid::importer::keras {

// The operator that a plugin gives for a layer that cuboid lacks, or null.
const PluginOperator* find_plugin(const Plugins& plugins, const Layer& layer);

// The operator's inputs are the layer's, and then its weights.
void import_plugin_layer(Call& call, const PluginOperator& op);

}  // namespace cuboid::importer::keras
