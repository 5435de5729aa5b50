#include "import/keras/import_keras.hpp"

#include <algorithm>
#include <charconv>

#include "import/common/baked_sizes.hpp"
#include "import/common/ports.hpp"
#include "import/keras/evaluator.hpp"
#include "import/keras/files.hpp"

namespace cuboid::importer::keras {
namespace {

using Family = Layer::Family;

struct ModelInput {
  CallId id;
  DeclaredInput declared;
  std::string refusal;  // why it cannot be one
};

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

Source only_call_of(const Layer& model, size_t layer, int64_t output) {
  if (const size_t count = model.children[layer].calls.size();
      count != 1 && model.children[layer].family != Family::kInput) {
    fail(
        "the layer \"{}\" is called {} times, so its name is not one tensor's; name a layer beside "
        "it",
        model.children[layer].name, count);
  }
  return {layer, 0, output};
}

// "layer", or "layer:1" for its second output.
std::optional<Source> find_layer_output(const Layer& model, std::string_view name) {
  for (size_t i = 0; i < model.children.size(); ++i) {
    const std::string& own = model.children[i].name;
    if (name == own) return only_call_of(model, i, 0);
    if (!name.starts_with(own + ":")) continue;
    int64_t output = -1;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + own.size() + 1, end, output).ptr == end && output >= 0) {
      return only_call_of(model, i, output);
    }
  }
  return std::nullopt;
}

bool has_one_output(const Layer& layer) {
  if (layer.family != Family::kModel) return !layer.config["return_state"].is_truthy();
  const Source& first = layer.outputs.front().source;
  return layer.outputs.size() == 1 &&
         (first.output != Source::kAllOutputs || has_one_output(layer.children[first.layer]));
}

// Makes a Sequential name the one output of each of its layers, so that they may gain others.
// False if a layer has several.
bool number_outputs(Layer& model) {
  if (model.outputs.front().source.output != Source::kAllOutputs) return true;
  if (!std::ranges::all_of(model.children, has_one_output)) return false;
  for (Layer& layer : model.children) {
    for (Invocation& call : layer.calls) call.reads.front().output = 0;
  }
  model.outputs.front().source.output = 0;
  return true;
}

// Also "nested/layer", which becomes one more output of the nested model.
std::optional<Source> expose(Layer& model, std::string_view name) {
  if (const auto source = find_layer_output(model, name)) return source;
  for (size_t i = 0; i < model.children.size(); ++i) {
    Layer& nested = model.children[i];
    if (nested.family != Family::kModel || !name.starts_with(nested.name + "/")) continue;
    if (!number_outputs(model) || !number_outputs(nested)) continue;
    if (const auto inner = expose(nested, name.substr(nested.name.size() + 1))) {
      nested.outputs.push_back({std::string(name), *inner});
      return only_call_of(model, i, std::ssize(nested.outputs) - 1);
    }
  }
  return std::nullopt;
}

using TakenNames = std::map<std::string, int>;  // with the last number that each was given

// Keras's rule for the outputs of one layer: "lstm", "lstm_1", "lstm_2".
std::string unused_name(const std::string& name, TakenNames& taken) {
  std::string candidate = name;
  while (!taken.emplace(candidate, 0).second) candidate = text("{}_{}", name, ++taken[name]);
  return candidate;
}

void choose_outputs(Layer& model, const std::vector<std::string>& wanted) {
  TakenNames taken;
  for (Port& port : model.outputs) port.name = unused_name(port.name, taken);
  if (wanted.empty()) return;
  std::vector<Port> chosen;
  for (const std::string& name : wanted) {
    if (std::ranges::count(chosen, plain_name(name), &Port::name) != 0) continue;
    const auto own = std::ranges::find(model.outputs, plain_name(name), &Port::name);
    std::optional<Source> source = own != model.outputs.end() ? own->source : expose(model, name);
    if (!source) {
      fail("it has no layer named \"{}\"; its outputs are: {}", name,
           join(names_of(model.outputs), ", "));
    }
    source->output = std::max<int64_t>(source->output, 0);
    chosen.push_back({std::string(plain_name(name)), *source});
  }
  model.outputs = std::move(chosen);
}

ModelInput declared_input(const Layer& model, const Port& port) {
  const Data& config = model.children[port.source.layer].config;
  ModelInput input{{port.source.layer, 0}, {port.name}};
  const Data& shape = config[config.has("batch_shape") ? "batch_shape" : "batch_input_shape"];
  if (shape.is_list()) {
    input.declared.shape.emplace();
    for (const Data& extent : shape.items()) {
      const bool is_batch = input.declared.shape->empty();
      input.declared.shape->push_back(
          {extent.is_none() ? std::nullopt : std::optional(extent.integer()),
           is_batch ? "batch" : ""});
    }
  }
  try {
    if (config["sparse"].is_truthy() || config["ragged"].is_truthy()) {
      refuse("cuboid has no sparse or ragged tensors");
    }
    const Data& dtype = config["dtype"];
    if (dtype.is_text() && !dtype.text().starts_with("mixed_")) {
      input.declared.type = dtype_named(dtype.text());
    }
  } catch (const Refusal& refusal) {
    input.refusal = refusal.what();
  }
  return input;
}

std::vector<ModelInput> needed_inputs(const Layer& model, const std::vector<ModelInput>& inputs) {
  std::set<CallId> given;
  for (const ModelInput& input : inputs) given.insert(input.id);
  const std::vector<CallId> calls = needed_calls(model, model.outputs, given);
  const std::set<CallId> reached(calls.begin(), calls.end());
  std::vector<ModelInput> needed;
  for (const ModelInput& input : inputs) {
    if (reached.contains(input.id)) needed.push_back(input);
  }
  return needed;
}

std::vector<Results> evaluate(Evaluator& evaluator, const Layer& model,
                              const std::vector<ModelInput>& inputs, InputShapes& shapes) {
  std::map<CallId, Results> known;
  for (const ModelInput& input : inputs) {
    Results& results = known[input.id];
    try {
      if (!input.refusal.empty()) refuse(input.refusal, "start behind it with --cut");
      results = Operands{{shapes.add_input(evaluator.builder(), input.declared)}};
    } catch (const Refusal&) {
      evaluator.attempt(input.declared.name, "InputLayer", {}, [] { throw; });
    }
  }
  return evaluator.run_model(model, std::move(known));
}

// A cut has the type and shape that the layers before it give, where those can be imported.
ModelInput input_at_cut(Model& model, const std::vector<ModelInput>& inputs,
                        const std::string& name, const Plugins& plugins) {
  Layer& root = model.root;
  const std::optional<Source> source = find_layer_output(root, name);
  if (!source || source->output != 0) {
    fail("--cut names \"{}\", which is not one of the model's own layers", name);
  }
  const std::vector<Port> outputs = std::exchange(root.outputs, {{name, *source}});
  const ImportOptions no_options;
  InputShapes shapes(no_options);
  Evaluator trial(model.version, plugins);
  const Results results = evaluate(trial, root, inputs, shapes).front();
  root.outputs = outputs;

  ModelInput input{{source->layer, 0}, {std::string(plain_name(name))}};
  if (!results) return input;
  if (results->front().mask)
    fail("--cut at \"{}\" would lose its mask; cut before the masking", name);
  const Value value = results->front().value;
  input.declared.type = value.type();
  input.declared.shape.emplace();
  for (const Dim& extent : value.shape()) {
    input.declared.shape->push_back(
        {extent.is_constant() ? std::optional(extent.value()) : std::nullopt});
  }
  return input;
}

std::vector<ModelInput> choose_inputs(Model& model, const ImportOptions& options,
                                      const Plugins& plugins) {
  std::vector<ModelInput> inputs;
  TakenNames taken;
  for (const Port& port : model.root.inputs) {
    inputs.push_back(declared_input(model.root, {unused_name(port.name, taken), port.source}));
  }
  if (options.cuts.empty() && options.outputs.empty()) return inputs;
  std::vector<ModelInput> all = inputs;
  for (const std::string& name : options.cuts) {
    ModelInput cut = input_at_cut(model, inputs, name, plugins);
    if (std::ranges::count(all, cut.id, &ModelInput::id) == 0) all.push_back(std::move(cut));
  }
  return needed_inputs(model.root, all);
}

void add_outputs(Graph& graph, const Layer& model, const std::vector<Results>& results) {
  TakenNames taken;
  for (size_t i = 0; i < results.size(); ++i) {
    for (const Operand& output : results[i].value_or(Operands{})) {
      graph.add_output(unused_name(model.outputs[i].name, taken), output.value.id());
    }
  }
}

std::string format_of(const Model& model, FileKind kind) {
  const std::string_view line = model.version.dialect == Dialect::kKeras3 ? "3" : "2";
  const std::string_view container = kind == FileKind::kKerasHdf5      ? "HDF5"
                                     : kind == FileKind::kKerasArchive ? "archive"
                                                                       : "JSON";
  return text("Keras {}, {}", model.version.number.empty() ? line : model.version.number,
              container);
}

ImportResult import_from(const Model& model, FileKind kind, const std::vector<ModelInput>& inputs,
                         const Plugins& plugins, const ImportOptions& options) {
  std::vector<std::string> input_names;
  for (const ModelInput& input : inputs) input_names.push_back(input.declared.name);
  InputShapes shapes(options);
  shapes.check_names(input_names);
  while (true) {  // each round but the last removes a symbol
    Evaluator evaluator(model.version, plugins);
    Graph& graph = evaluator.builder().graph();
    add_outputs(graph, model.root, evaluate(evaluator, model.root, inputs, shapes));
    evaluator.add_state_outputs();
    if (shapes.learn_from(graph)) continue;
    for (const std::string& warning : evaluator.warnings()) options.reporter.warn(warning);
    return checked_for_baked_sizes(
        {format_of(model, kind), without_dead_nodes(graph), std::move(evaluator.problems())},
        shapes, [&](const ImportOptions& others) {
          return import_from(model, kind, inputs, plugins, others);
        });
  }
}

}  // namespace

ImportResult import_keras(const Bytes& content, FileKind kind, const std::string& path,
                          const ImportOptions& options) {
  return import_keras(load_model(content, kind, path, options.weights), kind, options);
}

ImportResult import_keras(Model model, FileKind kind, const ImportOptions& options) {
  choose_outputs(model.root, options.outputs);
  const Plugins plugins(options.plugins);
  const std::vector<ModelInput> inputs = choose_inputs(model, options, plugins);
  return import_from(model, kind, inputs, plugins, options);
}

}  // namespace cuboid::importer::keras
