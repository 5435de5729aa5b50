#include "import/keras/plugin_layer.hpp"

#include <algorithm>

#include "import/keras/layer_table.hpp"
#include "import/plugins/describing.hpp"

namespace cuboid::importer::keras {
namespace {

std::optional<PluginAttribute> read_setting(Call& call, const std::string& name) {
  const Data& setting = call[name];
  if (setting.is_none()) return std::nullopt;
  if (setting.is_dict()) refuse_setting(name, setting);
  std::vector<std::string> texts;
  std::vector<double> reals;
  std::vector<int64_t> integers;
  for (const Data* item : setting.leaves()) {
    if (item->is_text()) {
      texts.push_back(item->text());
    } else if (item->is(Data::Kind::kReal)) {
      reals.push_back(item->real());
    } else if (item->is(Data::Kind::kInteger) || item->is(Data::Kind::kBool)) {
      integers.push_back(item->integer());
      reals.push_back(static_cast<double>(item->integer()));
    } else {
      refuse_setting(name, setting);
    }
  }
  if (!texts.empty() && !reals.empty()) refuse_setting(name, setting);
  if (!texts.empty()) return {{.name = name, .texts = texts}};
  return integers.size() == reals.size() ? numbers_attribute(name, integers)
                                         : numbers_attribute(name, reals);
}

}  // namespace

const PluginOperator* find_plugin(const Plugins& plugins, const Layer& layer) {
  const bool is_layer =
      layer.family == Layer::Family::kLayer || layer.family == Layer::Family::kCustom;
  const bool is_open = is_layer && layer.children.empty() && find_layer(layer) == nullptr;
  // A registered class is saved as "package>Class".
  return is_open ? plugins.find(layer.op.substr(layer.op.rfind('>') + 1)) : nullptr;
}

void import_plugin_layer(Call& call, const PluginOperator& op) {
  if (call.is_training()) {
    refuse("the model calls it in training mode, which a plugin cannot know",
           "save the model without training=True");
  }
  std::vector<Value> inputs;
  for (const Operand& operand : call.inputs()) {
    if (operand.mask) refuse("its input has a mask, which a plugin cannot take");
    inputs.push_back(operand.value);
  }
  if (!call.layer().weights_fault.empty()) fail("{}", call.layer().weights_fault);
  for (size_t i = 0; i < call.layer().weights.size(); ++i) {
    inputs.push_back(call.builder().constant(call.layer().weights.at(std::to_string(i))));
  }
  const auto read = [&](const std::string& name) { return read_setting(call, name); };
  for (const Value& result : add_plugin_node(call.builder(), op, inputs, read)) {
    call.add_output(result);
  }
}

}  // namespace cuboid::importer::keras
