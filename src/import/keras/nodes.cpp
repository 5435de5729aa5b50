#include "import/keras/nodes.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"

namespace cuboid::importer::keras {
namespace {

// What Keras 2 writes in place of a layer's name for an argument that is no tensor.
constexpr std::string_view kConstant = "_CONSTANT_VALUE";

// ["layer", call, output, ...]
bool is_history(const Data& data) {
  return data.is_list() && data.items().size() >= 3 && data.at(0).is_text() &&
         data.at(1).is(Data::Kind::kInteger);
}

// A list or dict with `change` applied to each item.
template <typename Change>
Data changed_inside(const Data& data, const Change& change) {
  if (!data.is_list() && !data.is_dict()) return data;
  Data result(data.is_list() ? Data::Kind::kList : Data::Kind::kDict);
  for (size_t i = 0; i < data.items().size(); ++i) {
    if (data.is_list()) {
      result.append(change(data.at(i)));
    } else {
      result.add(data.keys()[i], change(data.at(i)));
    }
  }
  return result;
}

class NodeReader {
 public:
  explicit NodeReader(const Layer& model) {
    for (size_t i = 0; i < model.children.size(); ++i) {
      if (!indices_.emplace(model.children[i].name, i).second) {
        fail("two layers are named \"{}\"", model.children[i].name);
      }
    }
  }

  Invocation read_call(const Data& node, const Layer& layer) const {
    Invocation call;
    if (node.has("args")) {
      call.arguments = Data::of_list(with_tensors(node["args"], call).items());
      if (node["kwargs"].is_dict()) call.keywords = with_tensors(node["kwargs"], call);
      return call;
    }
    // Keras 2 writes the first argument, with the others repeated inside each of its tensors.
    const Data first = first_argument(node, call);
    const bool is_wrapped = !is_history(node) && node.is_list() && node.items().size() == 1;
    const bool keeps_lists = layer.family == Layer::Family::kFunction;
    call.arguments.append(is_wrapped && !keeps_lists ? first.at(0) : first);
    return call;
  }

  // In the order in which Keras flattens them. A dict's key names its tensor.
  void read_ports(const Data& data, const std::string& key, std::vector<Port>& ports) const {
    if (is_history(data)) {
      ports.push_back({key.empty() ? data.at(0).text() : key, source_of(data)});
    } else if (data.is_dict()) {
      std::map<std::string, const Data*> sorted;
      for (size_t i = 0; i < data.keys().size(); ++i) sorted.emplace(data.keys()[i], &data.at(i));
      for (const auto& [name, item] : sorted) read_ports(*item, name, ports);
    } else {
      for (const Data& item : data.items()) read_ports(item, key, ports);
    }
  }

 private:
  Source source_of(const Data& history) const {
    const auto found = indices_.find(history.at(0).text());
    if (found == indices_.end()) fail("there is no layer named {}", history.at(0).describe());
    const Source source{found->second, history.at(1).integer(), history.at(2).integer()};
    const auto is_index = [](int64_t number) { return number >= 0 && number <= INT32_MAX; };
    if (!is_index(source.call) || !is_index(source.output)) {
      fail("{} is no tensor", history.describe());
    }
    return source;
  }

  Data tensor_of(const Data& history, Invocation& call) const {
    call.reads.push_back(source_of(history));
    return Data::of_tensor(call.reads.size() - 1);
  }

  Data with_tensors(const Data& data, Invocation& call) const {
    if (data["class_name"].is_text() && data["class_name"].text() == "__keras_tensor__") {
      return tensor_of(data["config"]["keras_history"], call);
    }
    if (is_history(data) && indices_.contains(data.at(0).text())) return tensor_of(data, call);
    return changed_inside(data, [&](const Data& item) { return with_tensors(item, call); });
  }

  Data first_argument(const Data& data, Invocation& call) const {
    if (!is_history(data)) {
      return changed_inside(data, [&](const Data& item) { return first_argument(item, call); });
    }
    if (data.items().size() > 3 && data.at(3).is_dict() && !call.keywords.is_truthy()) {
      call.keywords = with_tensors(data.at(3), call);
    }
    return data.at(0).text() == kConstant ? data.at(2) : tensor_of(data, call);
  }

  std::map<std::string, size_t> indices_;
};

// The calls of a nested model count from 0 or 1, depending on the version, on how the model was
// built, and on whether a layer or the list of outputs names the call. Every stored call is read
// by something, which tells the ways apart.
void count_calls_from_zero(const Layer& nested, const std::vector<Source*>& by_layers,
                           const std::vector<Source*>& by_outputs, Dialect dialect) {
  struct Firsts {
    int64_t for_layers;
    int64_t for_outputs;
  };
  const Firsts usual = dialect == Dialect::kKeras3 ? Firsts{0, 1} : Firsts{1, 1};
  std::set<int64_t> calls;
  for (const Source* source : by_layers) calls.insert(source->call - usual.for_layers);
  for (const Source* source : by_outputs) calls.insert(source->call - usual.for_outputs);
  if (calls.size() != nested.calls.size() || calls.contains(-1)) return;
  for (Source* source : by_layers) source->call -= usual.for_layers;
  for (Source* source : by_outputs) source->call -= usual.for_outputs;
}

void check_call_exists(const Layer& model, const Source& source) {
  const Layer& layer = model.children[source.layer];
  const int64_t count = layer.family == Layer::Family::kInput ? 1 : std::ssize(layer.calls);
  if (source.call >= count) {
    fail("it uses call {} of the layer \"{}\", but has only {}", source.call + 1, layer.name,
         count);
  }
}

}  // namespace

void connect_layers(Layer& model, const Data& config, Dialect dialect) {
  const NodeReader reader(model);
  std::vector<Layer>& layers = model.children;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].family == Layer::Family::kInput) continue;
    for (const Data& node : config["layers"].at(i)["inbound_nodes"].items()) {
      layers[i].calls.push_back(reader.read_call(node, layers[i]));
    }
  }
  reader.read_ports(config["input_layers"], "", model.inputs);
  reader.read_ports(config["output_layers"], "", model.outputs);
  if (model.inputs.empty() || model.outputs.empty()) {
    fail("the model \"{}\" has no inputs or no outputs", model.name);
  }

  std::vector<std::vector<Source*>> by_layers(layers.size());
  std::vector<std::vector<Source*>> by_outputs(layers.size());
  for (Layer& layer : layers) {
    for (Invocation& call : layer.calls) {
      for (Source& source : call.reads) by_layers[source.layer].push_back(&source);
    }
  }
  for (Port& port : model.outputs) by_outputs[port.source.layer].push_back(&port.source);
  for (size_t i = 0; i < layers.size(); ++i) {
    // A custom class may be a model too.
    if (layers[i].family == Layer::Family::kModel || layers[i].config.has("layers")) {
      count_calls_from_zero(layers[i], by_layers[i], by_outputs[i], dialect);
    }
    for (const Source* source : by_layers[i]) check_call_exists(model, *source);
    for (const Source* source : by_outputs[i]) check_call_exists(model, *source);
  }
  for (const Port& port : model.inputs) {
    if (layers[port.source.layer].family != Layer::Family::kInput) {
      fail("its input \"{}\" is not an InputLayer", port.name);
    }
  }
}

}  // namespace cuboid::importer::keras
