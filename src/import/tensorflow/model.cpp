#include "import/tensorflow/model.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

std::string folder_of(const std::string& file) {
  const size_t slash = file.rfind('/');
  return slash == std::string::npos ? "." : file.substr(0, slash);
}

std::vector<Port> ports_of(Frames& frames, const std::vector<SignaturePort>& listed) {
  std::vector<Port> ports;
  for (const SignaturePort& port : listed) {
    ports.push_back({std::string(port.name), frames.resolve(frames.root(), port.tensor),
                     port.data_type, port.shape});
  }
  return ports;
}

Message list_attribute(const NodeDef& node, std::string_view key) {
  return node.attribute(key).message(kListField);
}

int64_t output_count(const NodeDef& node) {
  if (node.is("Split SplitV")) return node.attribute("num_split").integer(kIntegerField);
  if (node.op == "Unpack") return node.attribute("num").integer(kIntegerField);
  if (node.op == "IdentityN") return std::ssize(node.inputs);
  if (node.attributes.contains("Tout")) {
    return std::max<int64_t>(std::ssize(list_attribute(node, "Tout").integers(kTypeField)), 1);
  }
  return node.is("TopK TopKV2 MaxPoolWithArgmax") ? 2 : 1;
}

bool computes_no_result(Frames& frames, Endpoint at) {
  const NodeDef& node = *at.node;
  if (node.is(kPlaceholderOps) || node.is(kSwitchOps)) return true;
  if (node.op == "Identity" && frames.source(at).node->is(kSwitchOps)) return true;
  if (node.op.ends_with("Summary") || node.op.starts_with("Assign")) return true;
  return node.is("NoOp Const Assert ControlTrigger MakeIterator PrintV2 Save SaveV2");
}

// TensorFlow 2 returns a function's results through "Identity", "Identity_1" and so on.
bool is_function_result(const Port& port) {
  const std::string_view name = port.name;
  return name == "Identity" ||
         (name.starts_with("Identity_") && name.find_first_not_of("0123456789", 9) == name.npos);
}

}  // namespace

std::string names_of(const std::vector<Port>& ports) {
  constexpr size_t kMostListed = 12;
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  if (names.size() > kMostListed) {
    names.resize(kMostListed);
    names.emplace_back("...");
  }
  return join(names, ", ");
}

Model::Model(Bytes content, const std::string& path, bool is_saved_model,
             std::string_view signature)
    : content_(std::move(content)),
      saved_(is_saved_model ? std::optional(read_saved_model(content_.chars(), signature))
                            : std::nullopt),
      graph_(read_graph_def(saved_ ? saved_->graph_def : content_.chars())),
      frames_(graph_) {
  if (!saved_) return;
  variables_.emplace(frames_, saved_->restore_op, folder_of(path));
  signature_inputs_ = ports_of(frames_, saved_->inputs);
  signature_outputs_ = ports_of(frames_, saved_->outputs);
}

std::string Model::format() const {
  if (!saved_) return "TensorFlow frozen graph";
  return text("TensorFlow {} SavedModel, signature {}", saved_->tensorflow_version,
              saved_->signature);
}

std::vector<Port> Model::own_outputs() { return saved_ ? signature_outputs_ : ends_of_graph(); }

std::vector<Port> Model::ends_of_graph() {
  const std::vector<Endpoint> nodes = nodes_of(frames_.root());
  std::set<const NodeDef*> awaited;
  std::map<const NodeDef*, std::vector<const NodeDef*>> readers;
  std::map<const NodeDef*, std::vector<const NodeDef*>> followers;  // such as a branch's constants
  std::vector<const NodeDef*> open;
  for (const Endpoint& at : nodes) {
    for (const Endpoint& input : frames_.inputs(at)) readers[input.node].push_back(at.node);
    for (const Endpoint& control : frames_.controls(at)) {
      awaited.insert(control.node);
      if (at.node->inputs.empty()) followers[control.node].push_back(at.node);
    }
    if (at.node->is(kPlaceholderOps) || !is_supported(*at.node)) open.push_back(at.node);
  }
  std::set<const NodeDef*> fed;
  while (!open.empty()) {
    const NodeDef* node = open.back();
    open.pop_back();
    if (!fed.insert(node).second) continue;
    open.insert(open.end(), readers[node].begin(), readers[node].end());
    open.insert(open.end(), followers[node].begin(), followers[node].end());
  }

  std::vector<Port> ends;
  for (const Endpoint& at : nodes) {
    if (!readers[at.node].empty() || computes_no_result(frames_, at)) continue;
    if (!fed.contains(at.node) && !is_function_result({at.name()})) continue;
    const int64_t count = std::min<int64_t>(output_count(*at.node), UINT16_MAX);
    for (int i = 0; i < count; ++i) ends.push_back({at.output(i).name(), at.output(i)});
    check_node_count(ends.size());
  }
  // Where there are better candidates, these are by-products.
  const auto drop = [&](const std::function<bool(const Port&)>& is_by_product) {
    if (!std::ranges::all_of(ends, is_by_product)) std::erase_if(ends, is_by_product);
  };
  drop([&](const Port& end) { return awaited.contains(end.tensor.node); });
  drop([](const Port& end) { return end.tensor.node->is(kExitOps); });
  if (std::ranges::any_of(ends, is_function_result)) {
    drop([](const Port& end) { return end.name.find('/') != std::string::npos; });
  }
  return ends;
}

Port Model::find_tensor(const std::string& name) {
  const std::string_view plain = plain_name(name);
  for (const auto* ports : {&signature_outputs_, &signature_inputs_}) {
    for (const Port& port : *ports) {
      if (port.name == name || port.name == plain) return port;
    }
  }

  // A SavedModel holds a copy of the network for each signature.
  std::vector<Endpoint> served;
  for (const Port& port : signature_outputs_) served.push_back(port.tensor);
  const std::vector<Endpoint> main = nodes_of(frames_.root());
  const std::string_view node_name = plain.substr(0, plain.find(':'));
  const auto is_named = [&](const Endpoint& at) { return at.node_name() == node_name; };
  std::vector<Endpoint> found = main;
  if (std::ranges::none_of(found, is_named)) {
    found = frames_.with_callees(saved_ ? frames_.ancestors(served, false) : main);
  }
  std::erase_if(found, std::not_fn(is_named));
  if (found.size() > 1) {
    fail("{} of its tensors are named \"{}\"; pick one with a name of its own", found.size(), name);
  }
  const std::string_view index = plain.substr(std::min(node_name.size() + 1, plain.size()));
  if (found.empty() || index.size() > 4 || index.find_first_not_of("0123456789") != index.npos) {
    fail("it has no tensor named \"{}\"; its outputs are: {}", name, names_of(own_outputs()));
  }
  return declared_port(found.front().output(index.empty() ? 0 : std::stoi(std::string(index))));
}

Tensor Model::value_of_variable(Endpoint variable) {
  if (variables_) return variables_->value_of(*variable.node);
  throw FileError(
      ErrorKind::kInvalid,
      text("this graph is not frozen: it has the variable \"{}\" but not its value; freeze it with "
           "tf.compat.v1.graph_util.convert_variables_to_constants, or give a SavedModel",
           variable.node_name()));
}

Port declared_port(Endpoint tensor) {
  const NodeDef& node = *tensor.node;
  const auto index = static_cast<size_t>(tensor.index);
  Port port{tensor.name(), tensor};
  for (const std::string_view key :
       words_of("DstT out_type output_type Tout output_types component_types dtype Tparams T")) {
    const Extents listed = list_attribute(node, key).integers(kTypeField);
    port.data_type =
        index < listed.size() ? listed[index] : node.attribute(key).integer(kTypeField);
    if (port.data_type != 0) break;
  }
  if (node.op.starts_with("Decode") && port.data_type == 0) port.data_type = 4;  // images are uint8
  if (node.is(kPlaceholderOps)) port.shape = node.shape("shape");
  for (const std::string_view key : {"_output_shapes", "output_shapes"}) {
    const auto shapes = list_attribute(node, key).all_bytes(kShapeField);
    if (index < shapes.size() && (!port.shape || port.shape->empty())) {
      port.shape = read_shape(Message(shapes[index]));
    }
  }
  return port;
}

}  // namespace cuboid::importer::tensorflow
