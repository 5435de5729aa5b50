#include "import/onnx/plugin_node.hpp"

#include "import/plugins/describing.hpp"

namespace cuboid::importer::onnx {
namespace {

std::optional<PluginAttribute> read_attribute(Call& call, const std::string& name) {
  const AttributeProto* found = call.read(name);
  if (found == nullptr) return std::nullopt;
  if (found->tensor || found->graph) {
    refuse(text("its attribute \"{}\" is a tensor or a graph, which a plugin cannot take", name),
           "pass a tensor as an input");
  }
  if (found->string) return {{.name = name, .texts = {std::string(*found->string)}}};
  if (found->integer) return numbers_attribute(name, std::vector{*found->integer});
  if (found->real) return numbers_attribute(name, std::vector<double>{*found->real});
  if (!found->integers.empty()) return numbers_attribute(name, found->integers);
  PluginAttribute list =
      numbers_attribute(name, std::vector<double>(found->reals.begin(), found->reals.end()));
  list.texts.assign(found->strings.begin(), found->strings.end());
  return list;
}

}  // namespace

const PluginOperator* find_plugin(const Plugins& plugins, const NodeProto& node) {
  return plugins.find(text("{}{}{}", node.domain, node.domain.empty() ? "" : "::", node.op_type));
}

void import_plugin_node(Call& call, const PluginOperator& op) {
  int count = call.input_count();
  while (count > 0 && !call.has_input(count - 1)) --count;
  std::vector<Value> inputs;
  for (int i = 0; i < count; ++i) inputs.push_back(call.input(i));
  const std::vector<Value> results =
      add_plugin_node(call.builder(), op, inputs,
                      [&](const std::string& name) { return read_attribute(call, name); });
  for (int i = 0; i < std::ssize(results) && i < call.output_count(); ++i) {
    call.set_output(i, results[i]);
  }
}

}  // namespace cuboid::importer::onnx
