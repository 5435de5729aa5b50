#include "import/onnx/import_onnx.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "import/common/baked_sizes.hpp"
#include "import/common/bounding.hpp"
#include "import/common/node_limit.hpp"
#include "import/common/ports.hpp"
#include "import/common/run_facts.hpp"
#include "import/common/stretching.hpp"
#include "import/onnx/call.hpp"
#include "import/onnx/cuts.hpp"
#include "import/onnx/node_order.hpp"
#include "import/onnx/node_view.hpp"
#include "import/onnx/op_table.hpp"
#include "import/onnx/plugin_node.hpp"
#include "ir/states.hpp"

namespace cuboid::importer::onnx {
namespace {

// A fault of the whole file, which no node may report as its own problem.
class FileError : public Error {
 public:
  using Error::Error;
};

// The names of one graph, subgraph or call to a function.
struct Scope {
  Scope* parent = nullptr;  // a function sees no outer names
  int depth = 0;
  int64_t opset = 0;
  std::string prefix;                      // the calls that led here, for nodes' names
  std::vector<NamedAttribute> attributes;  // of the call
  std::unordered_map<std::string_view, Binding> bindings;
  std::unordered_map<std::string_view, const TensorProto*> initializers;
};

Binding unknown() { return {Binding::Kind::kUnknown}; }

std::optional<int64_t> own_opset(const std::vector<Opset>& opsets) {
  std::optional<int64_t> version;
  for (const Opset& opset : opsets) {
    if (opset.domain.empty()) version = std::max(version.value_or(0), opset.version);
  }
  if (version && (*version < 1 || *version > kNewestOpset)) {
    throw FileError(ErrorKind::kUnsupported,
                    text("it uses opset {}, and cuboid reads opsets {} to {}; export it with one "
                         "of those, or convert it with onnx.version_converter",
                         *version, kOldestOpset, kNewestOpset));
  }
  return version;
}

const AttributeProto* find_attribute(const std::vector<NamedAttribute>& attributes,
                                     std::string_view name) {
  const auto found = std::find_if(attributes.begin(), attributes.end(),
                                  [&](const NamedAttribute& given) { return given.name == name; });
  return found == attributes.end() ? nullptr : found->value;
}

std::vector<NamedAttribute> attributes_of(const NodeProto& node, const Scope& scope) {
  std::vector<NamedAttribute> attributes;
  for (const AttributeProto& attribute : node.attributes) {
    const AttributeProto* value = attribute.reference.empty()
                                      ? &attribute
                                      : find_attribute(scope.attributes, attribute.reference);
    if (value != nullptr) attributes.push_back({attribute.name, value});
  }
  return attributes;
}

const OpEntry& entry_for(const NodeProto& node, int64_t opset) {
  const OpEntry& entry = find_op(node.domain, node.op_type, opset);
  if (node.domain.empty() && opset < kOldestOpset && opset < entry.first_opset) {
    refuse(
        text("its version in opset {} is too old", opset),
        text("convert the model to opset {} or later with onnx.version_converter", kOldestOpset));
  }
  return entry;
}

void warn_of_stand_in(const OpEntry& entry, const NodeProto& node, int64_t opset,
                      const Services& services) {
  if (entry.domain == kTensorRtDomain) return;
  if (entry.domain != node.domain) {
    services.warn(
        text("{} is TensorFlow's operator, not ONNX's; it runs as in TensorFlow", node.op_type));
  } else if (node.domain.empty() && (opset < entry.first_opset || opset > entry.last_opset)) {
    services.warn(text("opset {} has no {}; it runs as in opset {}", opset, node.op_type,
                       std::clamp<int64_t>(opset, entry.first_opset, entry.last_opset)));
  }
}

// One attempt at a model, with what is known of its symbols so far.
class Importer {
 public:
  Importer(const ModelProto& model, TensorLoader& tensors, InputShapes& shapes,
           const Plugins& plugins, const ImportOptions& options)
      : model_(model), tensors_(tensors), shapes_(shapes), plugins_(plugins), options_(options) {
    for (const FunctionProto& function : model.functions) {
      functions_[{function.domain, function.name, function.overload}] = &function;
    }
  }

  void run(int64_t opset, const std::vector<std::string_view>& outputs) {
    Scope scope{.opset = opset};
    add_initializers(model_.graph, scope);
    add_inputs(scope);
    import_nodes(model_.graph, outputs, scope);
    const std::vector<std::string> names = port_names(outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      attempt(names[i], "output", {}, [&] { add_output(names[i], look_up(outputs[i], scope)); });
    }
  }

  RunFacts& run_facts() { return builder_.run_facts(); }
  // Ends the attempt.
  Graph finish() {
    const size_t known = problems_.size();
    Graph graph = bounded(builder_, problems_);
    for (ImportProblem& problem : std::span(problems_).subspan(known)) {
      if (const auto op = op_types_.find(problem.node); op != op_types_.end())
        problem.op = op->second;
    }
    return graph;
  }
  std::vector<ImportProblem>& problems() { return problems_; }

  // One line for each kind of oddity, however many nodes have it.
  std::vector<std::string> warnings() const {
    std::vector<std::string> lines;
    for (const auto& [message, nodes] : warnings_) {
      const std::string others = nodes.size() > 1 ? text(" and {} more", nodes.size() - 1) : "";
      lines.push_back(text("node \"{}\"{}: {}", nodes.front(), others, message));
    }
    return lines;
  }

 private:
  // Turns a failure of `work` into a problem of that node.
  void attempt(const std::string& node, std::string_view op, const std::vector<Binding>& inputs,
               const std::function<void()>& work) {
    ImportProblem problem;
    try {
      work();
      return;
    } catch (const FileError&) {
      throw;
    } catch (const Refusal& refusal) {
      problem = {.reason = refusal.what(), .advice = refusal.advice()};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInvalid && error.kind() != ErrorKind::kUnsupported) {
        throw FileError(error.kind(), text("node \"{}\" ({}): {}", node, op, error.what()));
      }
      problem = {.reason = error.what(), .kind = error.kind()};
      problem.advice = error.kind() == ErrorKind::kInvalid
                           ? "check the shapes of the model's inputs, or export it again"
                           : kCutModel;
    }
    problem.node = node;
    problem.op = op;
    for (const Binding& input : inputs) problem.input_types.push_back(input.to_text());
    problems_.push_back(std::move(problem));
  }

  // Runs `work`, whose failures, other than refusals, are the whole file's.
  template <typename Work>
  static auto for_the_file(const Work& work) {
    try {
      return work();
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      throw FileError(error.kind(), error.what());
    }
  }

  static void add_initializers(const GraphProto& graph, Scope& scope) {
    for (const TensorProto& tensor : graph.initializers) scope.initializers[tensor.name] = &tensor;
  }

  void add_inputs(Scope& scope) {
    std::vector<const InputProto*> inputs;
    std::vector<std::string_view> file_names;
    for (const InputProto& input : model_.graph.inputs) {
      if (scope.initializers.contains(input.name)) continue;
      if (!scope.bindings.emplace(input.name, unknown()).second) {
        fail("two inputs are named \"{}\"; export the model again", input.name);
      }
      inputs.push_back(&input);
      file_names.push_back(input.name);
    }
    const std::vector<std::string> names = port_names(file_names);
    shapes_.check_names(names);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const InputProto& input = *inputs[i];
      attempt(names[i], "input", {}, [&] {
        if (!input.is_tensor) refuse("only tensors can be inputs", "pass each tensor by itself");
        const DeclaredInput declared{names[i], dtype_of(input.data_type), input.shape};
        scope.bindings[input.name] =
            Binding::of(for_the_file([&] { return shapes_.add_input(builder_, declared); }));
      });
    }
    if (!problems_.empty()) return;
    std::vector<std::vector<DeclaredExtent>> declared;
    for (const InputProto* input : inputs)
      declared.push_back(input->shape.value_or(std::vector<DeclaredExtent>()));
    find_loose_symbols(builder_, declared);
  }

  void add_output(const std::string& name, const Binding& binding) {
    if (binding.kind == Binding::Kind::kUnknown) return;
    if (binding.kind != Binding::Kind::kTensor) {
      refuse("only tensors can be outputs", "return each tensor by itself");
    }
    if (binding.packed_bits != 0) {
      refuse(text("{}-bit {} cannot be outputs", binding.packed_bits,
                  binding.float8 != nullptr ? "floats" : "integers"),
             "dequantise them first");
    }
    builder_.graph().add_output(name, binding.values.front().id());
  }

  // Initializers are loaded on first use.
  Binding look_up(std::string_view name, Scope& innermost) {
    if (name.empty()) return {};
    for (Scope* scope = &innermost; scope != nullptr; scope = scope->parent) {
      if (const auto bound = scope->bindings.find(name); bound != scope->bindings.end()) {
        return bound->second;
      }
      if (const auto stored = scope->initializers.find(name); stored != scope->initializers.end()) {
        const TensorProto& proto = *stored->second;
        const Value value = builder_.constant(for_the_file([&] { return tensors_.load(proto); }));
        return scope->bindings[name] = Binding::of(value, element_type_of(proto.data_type));
      }
    }
    fail("nothing in the model makes the tensor \"{}\"", name);
  }

  void import_nodes(const GraphProto& graph, std::span<const std::string_view> wanted,
                    Scope& scope) {
    if (scope.depth > kDeepestNesting) {
      throw FileError(
          ErrorKind::kUnsupported,
          text("its functions call themselves, or nest more than {} deep", kDeepestNesting));
    }
    for (const NodeProto* node : for_the_file([&] { return needed_nodes(graph, wanted); })) {
      if (const auto excess = too_many_nodes(++node_count_, builder_.graph())) {
        throw FileError(ErrorKind::kUnsupported, *excess);
      }
      const std::string name = scope.prefix + std::string(node->label());
      std::vector<Binding> inputs(node->inputs.size(), unknown());
      std::vector<Binding> outputs;
      attempt(name, node->op_type, inputs, [&] {
        for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = look_up(node->inputs[i], scope);
        outputs = import_node(*node, name, inputs, scope);
      });
      outputs.resize(node->outputs.size(), unknown());
      for (size_t i = 0; i < outputs.size(); ++i) scope.bindings[node->outputs[i]] = outputs[i];
    }
  }

  std::vector<Binding> import_body(const GraphProto& graph, Scope& scope) {
    add_initializers(graph, scope);
    import_nodes(graph, graph.outputs, scope);
    std::vector<Binding> results;
    for (const std::string_view output : graph.outputs) results.push_back(look_up(output, scope));
    return results;
  }

  std::vector<Binding> import_node(const NodeProto& node, const std::string& name,
                                   const std::vector<Binding>& inputs, Scope& scope) {
    const PluginOperator* plugin = find_plugin(plugins_, node);
    if (const FunctionProto* function = find_function(node); function != nullptr && !plugin) {
      return inline_function(*function, node, name, inputs, scope);
    }
    if (options_.on_onnx_node) show(node, name, inputs, scope);
    const OpEntry* entry = plugin != nullptr ? nullptr : &entry_for(node, scope.opset);
    const auto is_unknown = [](const Binding& b) { return b.kind == Binding::Kind::kUnknown; };
    if (std::any_of(inputs.begin(), inputs.end(), is_unknown)) {
      list_unsupported_inside(node, scope);
      return {};
    }

    const Services services{
        .builder = builder_,
        .tensors = tensors_,
        .warn = [&](const std::string& message) { warnings_[message].push_back(name); },
        .import_subgraph =
            [&](const GraphProto& graph, const std::vector<Binding>& given) {
              Scope inner{&scope, scope.depth + 1, scope.opset, scope.prefix, scope.attributes};
              for (size_t i = 0; i < given.size(); ++i) {
                inner.bindings[graph.inputs[i].name] = given[i];
              }
              std::vector<Binding> results = import_body(graph, inner);
              builder_.set_origin(name, std::string(node.op_type));
              return results;
            },
    };
    builder_.set_origin(name, std::string(node.op_type));
    if (run_facts().size() > 0) op_types_[name] = node.op_type;
    Call call(node, scope.opset, inputs, attributes_of(node, scope), services);
    if (plugin != nullptr) {
      import_plugin_node(call, *plugin);
    } else {
      warn_of_stand_in(*entry, node, scope.opset, services);
      entry->import(call);
    }
    return call.finish();
  }

  void show(const NodeProto& node, const std::string& name, const std::vector<Binding>& inputs,
            const Scope& scope) {
    std::vector<bool> is_stored;
    for (const std::string_view input : node.inputs) {
      const Scope* owner = &scope;
      while (owner != nullptr && !owner->initializers.contains(input)) owner = owner->parent;
      is_stored.push_back(owner != nullptr || constant_names_.contains(input));
    }
    if (node.op_type == "Constant")
      constant_names_.insert(node.outputs.begin(), node.outputs.end());
    options_.on_onnx_node({name, node, scope.opset, attributes_of(node, scope), inputs, is_stored});
  }

  // Behind a problem no branch can be chosen, but the operators in each can still be checked.
  void list_unsupported_inside(const NodeProto& node, const Scope& scope) {
    for (const AttributeProto& attribute : node.attributes) {
      if (!attribute.graph) continue;
      for (const NodeProto& child : attribute.graph->nodes) {
        if (find_function(child) != nullptr || find_plugin(plugins_, child) != nullptr) continue;
        attempt(scope.prefix + std::string(child.label()), child.op_type,
                std::vector(child.inputs.size(), unknown()),
                [&] { find_op(child.domain, child.op_type, scope.opset); });
        list_unsupported_inside(child, scope);
      }
    }
  }

  const FunctionProto* find_function(const NodeProto& node) const {
    const auto found = functions_.find({node.domain, node.op_type, node.overload});
    return found == functions_.end() ? nullptr : found->second;
  }

  std::vector<Binding> inline_function(const FunctionProto& function, const NodeProto& node,
                                       const std::string& name, const std::vector<Binding>& inputs,
                                       const Scope& caller) {
    const GraphProto& body = function.body;
    if (inputs.size() > body.inputs.size() || node.outputs.size() > body.outputs.size()) {
      fail("its function has only {} inputs and {} outputs", body.inputs.size(),
           body.outputs.size());
    }
    Scope scope{.depth = caller.depth + 1,
                .opset = own_opset(function.opsets).value_or(caller.opset),
                .prefix = name + "/",
                .attributes = attributes_of(node, caller)};
    std::vector<std::string_view> declared = function.attribute_names;
    for (const AttributeProto& fallback : function.defaults) {
      declared.push_back(fallback.name);
      scope.attributes.push_back({fallback.name, &fallback});  // the call's own come first
    }
    for (const NamedAttribute& attribute : scope.attributes) {
      if (std::count(declared.begin(), declared.end(), attribute.name) == 0) {
        fail("its function has no attribute \"{}\"", attribute.name);
      }
    }
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      scope.bindings[body.inputs[i].name] = i < inputs.size() ? inputs[i] : Binding{};
    }
    return import_body(body, scope);
  }

  const ModelProto& model_;
  TensorLoader& tensors_;
  InputShapes& shapes_;
  const Plugins& plugins_;
  const ImportOptions& options_;
  std::map<std::array<std::string_view, 3>, const FunctionProto*> functions_;
  GraphBuilder builder_;
  std::vector<ImportProblem> problems_;
  std::map<std::string, std::vector<std::string>> warnings_;  // the nodes that each is about
  std::map<std::string, std::string_view> op_types_;          // of the nodes that may read a count
  std::unordered_set<std::string_view> constant_names_;
  size_t node_count_ = 0;  // of every call to a function, which may multiply at each level
};

// Any tensor of the main graph may be asked for, with or without ":0".
std::string_view find_tensor(const GraphProto& graph, const std::string& wanted) {
  std::vector<std::string_view> names;
  for (const NodeProto& node : graph.nodes) {
    names.insert(names.end(), node.outputs.begin(), node.outputs.end());
  }
  for (const InputProto& input : graph.inputs) names.push_back(input.name);
  for (const TensorProto& tensor : graph.initializers) names.push_back(tensor.name);
  for (const std::string& spelling : {wanted, wanted + ":0", std::string(plain_name(wanted))}) {
    const auto found = std::find(names.begin(), names.end(), spelling);
    if (found != names.end() && !found->empty()) return *found;
  }
  fail("it has no tensor named \"{}\"; its outputs are: {}", wanted,
       join(port_names(graph.outputs), ", "));
}

std::vector<std::string_view> chosen_outputs(const GraphProto& graph,
                                             const ImportOptions& options) {
  std::vector<std::string_view> listed =
      options.outputs.empty() ? graph.outputs : decltype(listed){};
  for (const std::string& wanted : options.outputs) listed.push_back(find_tensor(graph, wanted));
  std::vector<std::string_view> outputs;
  std::unordered_set<std::string_view> seen;
  for (const std::string_view name : listed) {
    if (seen.insert(name).second) outputs.push_back(name);
  }
  if (outputs.empty()) fail("the model has no outputs; name some with --outputs");
  return outputs;
}

std::map<std::string, std::string> tensor_names(const GraphProto& graph) {
  std::map<std::string, std::string> names;
  for (const NodeProto& node : graph.nodes) {
    if (node.outputs.size() == 1) names.emplace(node.label(), node.outputs[0]);
  }
  return names;
}

StatePairs declared_states(const ModelProto& model) {
  StatePairs pairs;
  try {
    if (!model.states.empty()) add_state_pairs(pairs, model.states);
  } catch (const Error& expected) {
    fail("its metadata cuboid.state is \"{}\", but takes {}", model.states, expected.what());
  }
  return pairs;
}

struct Attempt {
  ImportResult result;
  std::vector<std::string> warnings;
  bool could_stretch_both = false;
};

// What every attempt at one file shares.
class Source {
 public:
  Source(const ModelProto& model, const Bytes& content, const std::string& path,
         const ImportOptions& options)
      : model_(model),
        opset_(own_opset(model.opsets).value_or(kNewestOpset)),
        tensors_(content, path),
        plugins_(options.plugins) {}

  Attempt settle(const std::vector<std::string_view>& outputs, InputShapes& shapes,
                 const ImportOptions& options, bool stretches_both) {
    while (true) {  // each round but the last removes a symbol
      Importer importer(model_, tensors_, shapes, plugins_, options);
      importer.run_facts().stretches_both = stretches_both;
      importer.run(opset_, outputs);
      const Graph graph = importer.finish();
      if (shapes.learn_from(graph)) continue;
      return {{text("ONNX, opset {}", opset_), without_dead_nodes(graph),
               std::move(importer.problems())},
              importer.warnings(),
              importer.run_facts().could_stretch_both};
    }
  }

  std::vector<InputProto> inputs_at(const std::vector<std::string>& cuts) {
    std::vector<InputProto> inputs;
    for (const std::string& name : cuts) {
      const std::string_view tensor = find_tensor(model_.graph, name);
      if (std::ranges::count(inputs, tensor, &InputProto::name) == 0)
        inputs.push_back(input_for_cut(model_.graph, tensor, type_of(tensor)));
    }
    return inputs;
  }

 private:
  std::optional<TensorType> type_of(std::string_view tensor) {
    const ImportOptions plain;
    InputShapes shapes(plain);
    const ImportResult before = settle({tensor}, shapes, plain, false).result;
    if (!before.problems.empty()) return std::nullopt;
    const Signature& signature = before.graph.signature();
    TensorType type = signature.outputs.at(0).type;
    for (const Counts::Axis& counted : signature.counts.axes)
      type.shape[counted.axis] = Dim::symbol(0);  // any that is open
    return type;
  }

  const ModelProto& model_;
  int64_t opset_;
  TensorLoader tensors_;
  Plugins plugins_;
};

ImportResult import_from(const ModelProto& whole, const Bytes& content, const std::string& path,
                         const ImportOptions& options) {
  if (whole.opsets.empty()) {
    fail("it names no opset, so it is cut short or too old; download or export it again");
  }
  const std::vector<std::string_view> outputs = chosen_outputs(whole.graph, options);
  std::optional<ModelProto> part;
  if (!options.cuts.empty()) {
    part = whole;
    cut_at(part->graph, Source(whole, content, path, options).inputs_at(options.cuts), outputs);
  }
  Source source(part ? *part : whole, content, path, options);
  InputShapes shapes(options);
  Attempt attempt = source.settle(outputs, shapes, options, false);
  // Only now, since the larger of two symbols teaches nothing about either.
  if (attempt.could_stretch_both && attempt.result.problems.empty()) {
    Attempt freer = source.settle(outputs, shapes, options, true);
    if (freer.result.problems.empty()) attempt = std::move(freer);
  }
  for (const std::string& warning : attempt.warnings) options.reporter.warn(warning);
  attempt.result.tensor_names = tensor_names(whole.graph);
  return checked_for_baked_sizes(
      std::move(attempt.result), shapes,
      [&](const ImportOptions& others) { return import_from(whole, content, path, others); });
}

}  // namespace

ImportResult import_onnx(const Bytes& content, const std::string& path,
                         const ImportOptions& options) {
  const ModelProto model = read_model(content.chars());
  const StatePairs states = declared_states(model);
  ImportOptions whole = options;
  whole.outputs = with_state_outputs(options.outputs, states);
  ImportResult result = import_from(model, content, path, whole);
  if (result.problems.empty() && !states.empty())
    result.graph = with_states(result.graph, states, options.outputs);
  return result;
}

}  // namespace cuboid::importer::onnx
