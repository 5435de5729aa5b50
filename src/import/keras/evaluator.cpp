#include "import/keras/evaluator.hpp"

#include <algorithm>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/node_limit.hpp"
#include "import/keras/activation.hpp"
#include "import/keras/layer_table.hpp"
#include "import/keras/plugin_layer.hpp"

namespace cuboid::importer::keras {
namespace {

using Family = Layer::Family;

// Ends a layer whose problem has been noted for one inside it.
class Blocked : public std::exception {};

// A fault of the whole file, which no layer may report as its own problem.
class FileError : public Error {
 public:
  using Error::Error;
};

std::string op_text(const Layer& layer) {
  const bool wraps_an_op = layer.family == Family::kFunction || layer.family == Family::kGraphOp;
  return wraps_an_op ? layer.class_name + " " + layer.op : layer.class_name;
}

// The tensors that `source` names, from the results of its call.
Results picked(const Layer& model, const Source& source, const Results& results) {
  if (!results || source.output == Source::kAllOutputs) return results;
  if (source.output >= std::ssize(*results)) {
    throw FileError(ErrorKind::kInvalid,
                    text("it uses output {} of the layer \"{}\", which has {}; save it again",
                         source.output + 1, model.children[source.layer].name, results->size()));
  }
  return Operands{(*results)[source.output]};
}

// Keras fits an argument to a nested model's input, by its type and by a last axis of extent 1.
Operand conformed(Operand x, const Layer& input) {
  const Data& dtype = input.config["dtype"];
  if (dtype.is_text() && !dtype.text().starts_with("mixed_")) {
    const DType wanted = dtype_named(dtype.text());
    if (!is_float(wanted) || !is_float(x.value.type())) x.value = cast(x.value, wanted);
  }
  const Data& shape =
      input.config[input.config.has("batch_shape") ? "batch_shape" : "batch_input_shape"];
  if (!shape.is_list() || shape.items().empty()) return x;
  const Data& last = shape.items().back();
  const int rank = x.value.rank();
  if (rank == std::ssize(shape.items()) + 1 && x.value.extent(-1) == Dim(1)) {
    x.value = squeeze(x.value, {rank - 1});
  } else if (rank + 1 == std::ssize(shape.items()) && !last.is_none() && last.integer() == 1) {
    x.value = unsqueeze(x.value, {rank});
  }
  return x;
}

// A dict is matched to the inputs by name if it can be, and else by order.
std::vector<const Data*> arguments_for(const Layer& model, const Data& given) {
  const auto is_named = [&](const Port& port) { return given[port.name].is_tensor(); };
  if (!std::ranges::all_of(model.inputs, is_named)) return given.leaves();
  std::vector<const Data*> arguments;
  for (const Port& port : model.inputs) arguments.push_back(&given[port.name]);
  return arguments;
}

}  // namespace

std::vector<CallId> needed_calls(const Layer& model, const std::vector<Port>& wanted,
                                 const std::set<CallId>& given) {
  std::vector<CallId> order;
  std::map<CallId, bool> is_placed;             // false while what it reads is being placed
  std::vector<std::pair<CallId, size_t>> path;  // with the next of its reads
  const auto visit = [&](const Source& source) {
    const CallId id = {source.layer, source.call};
    const auto [state, is_new] = is_placed.emplace(id, false);
    if (is_new) path.emplace_back(id, 0);
    if (!is_new && !state->second) {
      throw FileError(ErrorKind::kInvalid,
                      text("the layer \"{}\" depends on its own result; save the model again",
                           model.children[id.first].name));
    }
  };
  for (const Port& port : wanted) {
    for (visit(port.source); !path.empty();) {
      const auto [id, next] = path.back();
      const Layer& layer = model.children[id.first];
      const bool reads = layer.family != Family::kInput && !given.contains(id);
      if (reads && next < layer.calls[id.second].reads.size()) {
        ++path.back().second;
        visit(layer.calls[id.second].reads[next]);
      } else {
        is_placed[id] = true;
        order.push_back(id);
        path.pop_back();
      }
    }
  }
  return order;
}

std::vector<std::string> Evaluator::warnings() const {
  std::vector<std::string> lines;
  for (const auto& [message, layers] : warnings_) {
    const std::string others = layers.size() > 1 ? text(" and {} more", layers.size() - 1) : "";
    lines.push_back(text("layer \"{}\"{}: {}", layers.front(), others, message));
  }
  return lines;
}

void Evaluator::attempt(const std::string& name, const std::string& op,
                        const std::vector<std::string>& input_types,
                        const std::function<void()>& work) {
  ImportProblem problem{.node = name, .op = op, .input_types = input_types};
  try {
    work();
    return;
  } catch (const Blocked&) {
    return;
  } catch (const FileError&) {
    throw;
  } catch (const Refusal& refusal) {
    problem.reason = refusal.what();
    problem.advice = refusal.advice();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalid && error.kind() != ErrorKind::kUnsupported) {
      throw FileError(error.kind(), text("layer \"{}\" ({}): {}", name, op, error.what()));
    }
    problem.reason = error.what();
    problem.kind = error.kind();
    problem.advice = error.kind() == ErrorKind::kInvalid
                         ? "check the shapes of the inputs, and that the weights are this model's"
                         : kCutModel;
  }
  if (reported_.emplace(name, problem.reason).second) problems_.push_back(std::move(problem));
}

std::vector<Results> Evaluator::run_model(const Layer& model, std::map<CallId, Results> known) {
  return run_calls(model, std::move(known), {});
}

std::vector<Results> Evaluator::run_calls(const Layer& model, std::map<CallId, Results> known,
                                          const Scope& scope) {
  std::set<CallId> given;
  for (const auto& entry : known) given.insert(entry.first);
  const auto read = [&](const Source& source) {
    return picked(model, source, known.at({source.layer, source.call}));
  };
  for (const CallId& id : needed_calls(model, model.outputs, given)) {
    if (given.contains(id)) continue;
    const Layer& layer = model.children[id.first];
    if (layer.family == Family::kInput) {
      throw FileError(ErrorKind::kInvalid,
                      text("it needs \"{}\", which is not among its inputs", layer.name));
    }
    const Invocation& invocation = layer.calls[id.second];
    std::vector<std::optional<Operand>> tensors;
    for (const Source& source : invocation.reads) {
      const Results results = read(source);
      if (!results) tensors.emplace_back();
      if (results) tensors.insert(tensors.end(), results->begin(), results->end());
    }
    // In a Sequential, a layer's several results are the next one's list of inputs.
    const bool is_list = tensors.size() != invocation.reads.size();
    known[id] =
        run_layer(layer, is_list ? plain_invocation(tensors.size()) : invocation, tensors, scope);
  }
  std::vector<Results> outputs;
  for (const Port& port : model.outputs) outputs.push_back(read(port.source));
  return outputs;
}

// Nested models that are called several times multiply at each level.
void Evaluator::count_call() {
  if (const auto excess = too_many_nodes(++call_count_, builder_.graph())) {
    throw FileError(ErrorKind::kUnsupported, *excess);
  }
}

Results Evaluator::run_layer(const Layer& layer, const Invocation& invocation,
                             const std::vector<std::optional<Operand>>& tensors,
                             const Scope& outer) {
  count_call();
  const std::string name = outer.prefix + layer.name;
  Operands operands;
  std::vector<std::string> input_types;
  for (const std::optional<Operand>& tensor : tensors) {
    input_types.push_back(tensor ? tensor->value.to_text() : "?");
    if (tensor)
      operands.push_back(unmasked_.contains(tensor->value.id()) ? Operand{tensor->value} : *tensor);
  }
  Results results;
  if (operands.size() == tensors.size()) {
    const Data& training = invocation.keywords["training"];
    const Scope scope{name + "/", training.is_none() ? outer.is_training : training.is_truthy()};
    attempt(name, op_text(layer), input_types, [&] {
      builder_.set_origin(name, layer.op);
      results = layer.family == Family::kModel
                    ? run_nested(layer, invocation, operands, scope)
                    : run_entry(layer, invocation, operands, name, scope);
    });
  }
  if (!results) list_unsupported(layer, name, input_types);
  return results;
}

Operands Evaluator::run_nested(const Layer& model, const Invocation& invocation,
                               const Operands& tensors, const Scope& scope) {
  const Data& given =
      invocation.arguments.is_truthy() ? invocation.arguments.at(0) : invocation.keywords["inputs"];
  const std::vector<const Data*> arguments = arguments_for(model, given);
  if (arguments.size() != model.inputs.size()) {
    fail("it has {} inputs, but is given {}", model.inputs.size(), arguments.size());
  }
  const std::vector<const Data*> masks = invocation.keywords["mask"].leaves();
  std::map<CallId, Results> known;
  for (size_t i = 0; i < arguments.size(); ++i) {
    Operand x = tensors.at(arguments[i]->tensor_index());
    if (i < masks.size() && masks[i]->is_tensor()) {
      x.mask = cast(tensors.at(masks[i]->tensor_index()).value, DType::kBool);
    }
    const size_t input = model.inputs[i].source.layer;
    known[{input, 0}] = Operands{conformed(x, model.children[input])};
  }
  Operands outputs;
  for (const Results& results : run_calls(model, std::move(known), scope)) {
    if (!results) throw Blocked();
    outputs.insert(outputs.end(), results->begin(), results->end());
  }
  return outputs;
}

Operands Evaluator::run_entry(const Layer& layer, const Invocation& invocation,
                              const Operands& tensors, const std::string& name,
                              const Scope& scope) {
  const LayerEntry* as_layer = find_layer(layer);
  const FunctionEntry* as_function = find_function(layer);
  const PluginOperator* plugin = find_plugin(plugins_, layer);
  if (as_layer == nullptr && as_function == nullptr && plugin == nullptr) refuse_unknown(layer);
  const Services services{
      .builder = builder_,
      .version = version_,
      .warn = [&](const std::string& message) { warnings_[message].push_back(name); },
      .use_up_mask = [&](Value x) { unmasked_.insert(x.id()); },
      .run_child =
          [&](const Layer& child, const Invocation& inner, const Operands& operands) {
            Results results = run_layer(child, inner, {operands.begin(), operands.end()}, scope);
            if (!results) throw Blocked();
            builder_.set_origin(name, layer.op);
            return *std::move(results);
          },
      .read_states =
          [&](const std::vector<Value>& zeros) { return read_states(layer, name, zeros); },
      .write_states =
          [&](std::span<const Value> next) {
            std::ranges::copy(next, next_states_.end() - std::ssize(next));
          },
  };
  if (plugin != nullptr) {
    Call call(layer, invocation, tensors, LayerEntry{}.parameters, services, scope.is_training);
    import_plugin_layer(call, *plugin);
    return call.finish();
  }
  Call call(layer, invocation, tensors,
            as_layer != nullptr ? as_layer->parameters : as_function->parameters, services,
            scope.is_training);
  (as_layer != nullptr ? as_layer->import : as_function->import)(call);
  const bool keeps_mask = as_layer != nullptr && as_layer->masks == Masks::kKept;
  const std::optional<Value> mask = keeps_mask ? call.mask() : std::nullopt;
  Operands outputs = call.finish();
  if (outputs.empty()) fail("it has no outputs");
  if (keeps_mask) outputs.front().mask = mask;
  return outputs;
}

std::vector<Value> Evaluator::read_states(const Layer& layer, const std::string& name,
                                          const std::vector<Value>& zeros) {
  if (!stateful_.insert(&layer).second) {
    refuse("it is stateful and is called more than once, in no defined order",
           "give each call a layer of its own");
  }
  std::vector<Value> states;
  for (const Value& like : zeros) {
    states.emplace_back(builder_,
                        builder_.graph().add_state(text("{}/state_{}", name, states.size()),
                                                   {like.type(), like.shape()}));
    next_states_.push_back(states.back());
  }
  return states;
}

void Evaluator::add_state_outputs() {
  Graph& graph = builder_.graph();
  auto input = graph.signature().inputs.end() - std::ssize(next_states_);
  for (const Value& next : next_states_) graph.add_output((input++)->name + "/next", next.id());
}

// Behind a problem there are no shapes, but classes and activations can still be checked.
void Evaluator::list_unsupported(const Layer& layer, const std::string& name,
                                 const std::vector<std::string>& input_types) {
  if (find_plugin(plugins_, layer) != nullptr) return;
  if (layer.family != Family::kModel && layer.family != Family::kInput) {
    attempt(name, op_text(layer), input_types, [&] {
      if (find_layer(layer) == nullptr && find_function(layer) == nullptr) refuse_unknown(layer);
      check_activations(layer, version_.dialect);
    });
  }
  for (const Layer& child : layer.children) {
    count_call();
    list_unsupported(child, name + "/" + child.name, {});
  }
}

}  // namespace cuboid::importer::keras
