#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "import/common/builder.hpp"
#include "import/plugins/libraries.hpp"

namespace cuboid::importer {

// The node's attribute of that name, if it has one.
using AttributeReader = std::function<std::optional<PluginAttribute>(const std::string& name)>;

// Lets the operator describe a node, adds that, and returns its results.
std::vector<Value> add_plugin_node(GraphBuilder& builder, const PluginOperator& op,
                                   std::vector<Value> inputs, const AttributeReader& read);

// An attribute of numbers, with `integers` filled if all are whole.
PluginAttribute numbers_attribute(std::string name, std::vector<double> reals);
PluginAttribute numbers_attribute(std::string name, std::vector<int64_t> integers);

}  // namespace cuboid::importer
