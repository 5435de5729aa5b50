#include "import/keras/model.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.hpp"
#include "import/keras/layer_table.hpp"
#include "import/keras/nodes.hpp"

namespace cuboid::importer::keras {
namespace {

using Family = Layer::Family;

// The keys under which a configuration may hold other layers.
constexpr std::array<std::string_view, 6> kChildKeys = {
    "layer", "backward_layer", "cell", "cells", "activation", "recurrent_activation"};

bool is_keras_module(std::string_view module) {
  const std::string_view package = module.substr(0, module.find('.'));
  return package == "keras" || package == "tf_keras" || package == "tensorflow";
}

// An activation may be a layer, and is otherwise a name or a function.
bool is_layer(const Data& data) {
  return data["class_name"].is_text() && data["config"].is_dict() &&
         data["class_name"].text() != "__lambda__";
}

Family family_of(const Data& entry, const std::string& class_name, Dialect dialect) {
  const Data& module = entry["module"];
  const bool is_foreign = !module.is_text() || !is_keras_module(module.text());
  if (entry.has("module") && is_foreign) return Family::kCustom;
  if (class_name == "InputLayer") return Family::kInput;
  for (const std::string_view model : {"Functional", "Model", "Sequential", "Pipeline"}) {
    if (class_name == model) return Family::kModel;
  }
  if (class_name == "TFOpLambda" || class_name == "SlicingOpLambda") return Family::kFunction;
  if (class_name == "TensorFlowOpLayer") return Family::kGraphOp;
  if (module.is_text() && module.text() == "keras.layers") return Family::kLayer;
  // An .h5 file names no modules, and operations share class names with layers.
  const bool is_operation = dialect == Dialect::kKeras3 && !entry["config"].has("trainable") &&
                            (module.is_text() || find_function({.family = Family::kOperation,
                                                                .op = class_name}) != nullptr);
  return is_operation ? Family::kOperation : Family::kLayer;
}

// One attribute of a NodeDef, from protobuf's JSON.
Data graph_attribute(const Data& attribute) {
  const auto integer = [](const Data& digits) {
    if (!digits.is_text()) return digits;
    int64_t value = 0;
    const std::string& text = digits.text();
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
      fail("{} is not an integer", digits.describe());
    }
    return Data::of_integer(value);
  };
  if (attribute.has("i")) return integer(attribute["i"]);
  if (!attribute.has("list")) return attribute.is_truthy() ? attribute.at(0) : Data();
  Data list(Data::Kind::kList);
  if (attribute["list"].has("i")) {
    for (const Data& item : attribute["list"]["i"].items()) list.append(integer(item));
  }
  return list;
}

// Makes the op's inputs, some of which are constants, the arguments of each call.
void spread_graph_op(Layer& layer) {
  const Data& node = layer.config["node_def"];
  const Data& constants = layer.config["constants"];
  for (Invocation& call : layer.calls) {
    Data arguments(Data::Kind::kList);
    const std::vector<const Data*> tensors = call.arguments.leaves();
    for (size_t position = 0, next = 0;; ++position) {
      if (const std::string key = std::to_string(position); constants.has(key)) {
        arguments.append(constants[key]);
      } else if (next < tensors.size()) {
        arguments.append(*tensors[next++]);
      } else {
        break;
      }
    }
    if (layer.op == "Pack" || layer.op == "AddN") arguments = Data::of_list({arguments});
    if (layer.op == "ConcatV2" && arguments.is_truthy()) {
      const std::vector<Data>& all = arguments.items();
      arguments = Data::of_list({Data::of_list({all.begin(), all.end() - 1}), all.back()});
    }
    call.arguments = std::move(arguments);
    for (const std::string& key : node["attr"].keys()) {
      const bool only_repeats_a_type = key.starts_with('T') || key == "N" || key == "Index" ||
                                       key == "SrcT" || key == "incompatible_shape_error" ||
                                       key == "index_type" || key.starts_with('_');
      if (!only_repeats_a_type) call.keywords.set(key, graph_attribute(node["attr"][key]));
    }
  }
  layer.config = Data(Data::Kind::kDict);
}

// The shape that a Sequential's first layer was given, or else None.
const Data& declared_shape(const Layer& layer) {
  if (layer.config.has("batch_shape")) return layer.config["batch_shape"];
  if (layer.family == Family::kModel && !layer.inputs.empty()) {
    return declared_shape(layer.children[layer.inputs.front().source.layer]);
  }
  return layer.config["batch_input_shape"];
}

Layer implied_input(const Layer& first, const Data& entry) {
  Layer input{.family = Family::kInput, .name = first.name + "_input", .class_name = "InputLayer"};
  input.op = input.class_name;
  for (const Data* shape : {&entry["build_config"]["input_shape"],
                            &entry["config"]["build_input_shape"], &declared_shape(first)}) {
    if (shape->is_list()) input.config.set("batch_shape", *shape);
  }
  if (first.config["dtype"].is_text()) input.config.set("dtype", first.config["dtype"]);
  return input;
}

void chain_layers(Layer& model, const Data& entry) {
  std::vector<Layer>& layers = model.children;
  if (layers.empty()) fail("the model \"{}\" has no layers", model.name);
  if (layers.front().family != Family::kInput) {
    layers.insert(layers.begin(), implied_input(layers.front(), entry));
  }
  for (size_t i = 1; i < layers.size(); ++i) {
    if (layers[i].family == Family::kInput) fail("\"{}\" has two inputs", model.name);
    layers[i].calls = {plain_invocation(1)};
    layers[i].calls[0].reads = {{i - 1, 0, Source::kAllOutputs}};
  }
  model.inputs = {{layers.front().name, {0, 0, 0}}};
  model.outputs = {{layers.back().name, {layers.size() - 1, 0, Source::kAllOutputs}}};
}

bool has_directions(const Layer& layer) {
  return layer.op == "Bidirectional" || std::ranges::any_of(layer.children, has_directions);
}

// Keras 2 stores one direction, and makes the other from it.
void complete_directions(Layer& wrapper, Dialect dialect) {
  const Layer* forward = wrapper.child("layer");
  if (forward == nullptr) fail("\"{}\" wraps no layer", wrapper.name);
  // Keras does not allow it, and each level would double the copies.
  if (has_directions(*forward)) fail("\"{}\" wraps another Bidirectional", wrapper.name);
  if (wrapper.child("backward_layer") == nullptr) {
    Layer backward = *forward;
    backward.attribute = "backward_layer";
    backward.name = "backward_" + backward.name;
    backward.config.set("go_backwards",
                        Data::of_flag(!forward->config["go_backwards"].is_truthy()));
    wrapper.children.push_back(std::move(backward));
  }
  for (Layer& direction : wrapper.children) {
    if (direction.attribute == "layer") direction.attribute = "forward_layer";
    if (dialect != Dialect::kEarly) {
      direction.config.set("zero_output_for_mask", Data(direction.config["return_sequences"]));
    }
  }
}

Layer read_layer(const Data& entry, Dialect dialect);

void read_layers_of_model(Layer& model, const Data& entry, Dialect dialect) {
  const Data& config = entry["config"];
  for (const Data& inner : (config.is_list() ? config : config["layers"]).items()) {
    model.children.push_back(read_layer(inner, dialect));
  }
  if (config.has("input_layers")) {
    connect_layers(model, config, dialect);
  } else {
    chain_layers(model, entry);
  }
  for (Layer& layer : model.children) {
    if (layer.family == Family::kGraphOp) spread_graph_op(layer);
  }
}

void read_settings(Layer& layer, const Data& config, Dialect dialect) {
  for (size_t i = 0; i < config.keys().size(); ++i) {
    const std::string& key = config.keys()[i];
    const Data& value = config.at(i);
    const std::span<const Data> held = key == "cells" && value.is_list()
                                           ? std::span(value.items())
                                           : std::span(&value, is_layer(value) ? 1 : 0);
    if (held.empty() || std::ranges::count(kChildKeys, key) == 0) {
      layer.config.add(key, value);
      continue;
    }
    for (const Data& inner : held) {
      layer.children.push_back(read_layer(inner, dialect));
      layer.children.back().attribute = key;
    }
  }
}

Layer read_layer(const Data& entry, Dialect dialect) {
  const Data& config = entry["config"];
  Layer layer{.class_name = entry["class_name"].text()};
  // The one class whose public name is not its own, under which its weights are stored.
  if (layer.class_name == "GroupQueryAttention") layer.class_name = "GroupedQueryAttention";
  layer.family = family_of(entry, layer.class_name, dialect);
  layer.op = layer.class_name;
  if (entry["module"].is_text()) layer.module = entry["module"].text();
  // Its registered name shows a layer of TensorFlow Addons to be one, in any kind of file.
  if (const Data& registered = entry["registered_name"];
      registered.is_text() && registered.text().starts_with("Addons>")) {
    layer.op = registered.text();
    layer.family = Family::kLayer;
  }
  const Data& name = entry["name"].is_text() ? entry["name"] : config["name"];
  layer.name = name.is_text() ? name.text() : snake_case(layer.class_name);
  layer.is_trainable = !config.has("trainable") || config["trainable"].is_truthy();

  if (layer.family == Family::kModel) {
    read_layers_of_model(layer, entry, dialect);
    return layer;
  }
  read_settings(layer, config, dialect);
  if (layer.family == Family::kFunction) {
    layer.op = config["function"].text();
    layer.config = Data(Data::Kind::kDict);  // its dtype is no argument of the function
  }
  if (layer.family == Family::kGraphOp) layer.op = config["node_def"]["op"].text();
  if (layer.family == Family::kLayer && layer.op == "Bidirectional") {
    complete_directions(layer, dialect);
  }
  return layer;
}

bool has_key_anywhere(const Data& data, std::string_view key) {
  if (!data.is_list() && !data.is_dict()) return false;
  return data.has(key) || std::ranges::any_of(data.items(), [&](const Data& item) {
           return has_key_anywhere(item, key);
         });
}

Dialect dialect_of(const std::string& version, const Data& architecture) {
  if (version.empty()) {  // Keras 3's JSON has none
    const bool is_third =
        architecture.has("module") || has_key_anywhere(architecture, "batch_shape");
    return is_third ? Dialect::kKeras3 : Dialect::kKeras2;
  }
  if (version.starts_with("0.") || version.starts_with("1.")) {
    fail(ErrorKind::kUnsupported,
         "it was saved by Keras {}, and cuboid reads Keras 2 and 3; load it in Keras 2.2, and save "
         "it again",
         version);
  }
  if (!version.starts_with("2.")) return Dialect::kKeras3;
  if (version.starts_with("2.0.") || version.starts_with("2.1.")) return Dialect::kEarly;
  const bool is_old = version.starts_with("2.2.") || version.starts_with("2.3.");
  return is_old && !version.ends_with("-tf") ? Dialect::kEarly : Dialect::kKeras2;
}

}  // namespace

const Layer* Layer::child(std::string_view wanted_attribute) const {
  const auto found = std::ranges::find(children, wanted_attribute, &Layer::attribute);
  return found == children.end() ? nullptr : &*found;
}

Invocation plain_invocation(size_t tensor_count) {
  Data tensors(Data::Kind::kList);
  for (size_t i = 0; i < tensor_count; ++i) tensors.append(Data::of_tensor(i));
  Invocation call;
  call.arguments.append(tensor_count == 1 ? tensors.at(0) : tensors);
  return call;
}

Model read_model(const Data& architecture, std::string version) {
  const Dialect dialect = dialect_of(version, architecture);
  Model model{.version = {std::move(version), dialect}};
  try {
    model.root = read_layer(architecture, dialect);
  } catch (const Error& error) {
    fail("its Keras architecture is damaged: {}; save the model again", error.what());
  }
  if (model.root.family != Family::kModel) {
    fail(ErrorKind::kUnsupported,
         "the model is of the custom class {}, whose code is not in the file; write it as a "
         "SavedModel with model.export(), and give that folder",
         model.root.class_name);
  }
  return model;
}

}  // namespace cuboid::importer::keras
