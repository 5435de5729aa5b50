#include "ir/states.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "ir/scan.hpp"

namespace cuboid {
namespace {

size_t index_of(const std::vector<Port>& ports, const std::string& name, std::string_view role) {
  std::vector<std::string> names;
  for (const Port& port : ports) {
    if (port.name == name || port.name + ":0" == name) return names.size();
    names.push_back(port.name);
  }
  fail("a state is to have the {} \"{}\", but the model's {}s are: {}", role, name, role,
       join(names, ", "));
}

// A context learns the symbols' values from its caller's inputs alone.
void require_known_size(const Signature& signature, const Port& state) {
  for (int symbol = 0; symbol < std::ssize(signature.symbols); ++symbol) {
    const auto has_symbol = [&](const Port& port) {
      return std::ranges::any_of(port.type.shape,
                                 [&](const Dim& dim) { return mentions(dim, symbol); });
    };
    if (!has_symbol(state) || std::ranges::any_of(signature.inputs, has_symbol)) continue;
    fail("the state \"{}\" has shape {}, and no other input tells {}; pin it with --shape",
         state.name, to_text(state.type.shape, signature.symbols), signature.symbols[symbol]);
  }
}

ValueId shaped_as(Graph& graph, ValueId next, const Port& read, const Port& written) {
  if (written.type == read.type) return next;
  const std::vector<std::string> symbols = graph.signature().symbols;
  const std::string reason =
      text("the output \"{}\" {}{} must be like the state \"{}\" {}{} that it feeds", written.name,
           name_of(written.type.element), to_text(written.type.shape, symbols), read.name,
           name_of(read.type.element), to_text(read.type.shape, symbols));
  if (written.type.element != read.type.element || written.type.rank() != read.type.rank())
    fail("{}", reason);
  for (int axis = 0; axis < read.type.rank(); ++axis) {
    graph.require(
        {written.type.shape[axis], Requirement::Relation::kEqual, read.type.shape[axis], reason});
  }
  return graph.add(Reshape{read.type.shape}, {next}, {{written.name}});
}

}  // namespace

bool mentions(const Dim& dim, int symbol) {
  if (dim.is_constant()) return false;
  if (dim.as_symbol()) return dim.as_symbol() == symbol;
  const auto parts = dim.outermost();
  return mentions(std::get<1>(parts), symbol) || mentions(std::get<2>(parts), symbol);
}

Graph empty_graph_like(const Signature& signature) {
  Graph graph;
  for (const std::string& symbol : signature.symbols) graph.add_symbol(symbol);
  // First, so that they keep their order and wording when the nodes ask for them again.
  for (const Requirement& requirement : signature.requirements) graph.require(requirement);
  graph.set_time_axes(signature.time_axes);
  graph.set_counts(signature.counts);
  return graph;
}

void add_state_pairs(StatePairs& pairs, std::string_view list) {
  StatePairs all = pairs;
  for (const std::string_view entry : split(list, ',')) {
    const std::vector<std::string_view> names = split(entry, '=');
    const std::string input(trimmed(names.empty() ? "" : names.front()));
    const std::string output(trimmed(names.empty() ? "" : names.back()));
    if (names.size() != 2 || input.empty() || output.empty())
      fail("inputs with the outputs that feed them, such as h_in=h_out,c_in=c_out");
    if (all.emplace(input, output).first->second != output) fail("one output for each input");
  }
  pairs = std::move(all);
}

std::vector<std::string> with_state_outputs(std::vector<std::string> outputs,
                                            const StatePairs& pairs) {
  if (outputs.empty()) return outputs;
  for (const auto& [input, output] : pairs) outputs.push_back(output);
  return outputs;
}

Graph with_states(const Graph& graph, const StatePairs& pairs,
                  const std::vector<std::string>& shown) {
  if (pairs.empty()) return graph;
  const Signature& old = graph.signature();
  std::map<size_t, size_t> feeder;  // of each state's input, its output
  for (int back = 1; back <= old.state_count; ++back)
    feeder[old.inputs.size() - back] = old.outputs.size() - back;
  for (const auto& [input, output] : pairs)
    feeder[index_of(old.inputs, input, "input")] = index_of(old.outputs, output, "output");
  const auto feeds = [&](size_t output) {
    return std::ranges::any_of(feeder, [&](const auto& pair) { return pair.second == output; });
  };

  Graph result = empty_graph_like(old);
  std::vector<ValueId> inputs(old.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!feeder.contains(i)) inputs[i] = result.add_input(old.inputs[i].name, old.inputs[i].type);
  }
  for (const auto& [i, output] : feeder) require_known_size(result.signature(), old.inputs[i]);
  for (const auto& [i, output] : feeder)
    inputs[i] = result.add_state(old.inputs[i].name, old.inputs[i].type);
  const std::vector<ValueId> outputs = add_nodes_of(graph, result, inputs);

  const size_t own = callers_view(old).outputs.size();
  bool hides = !shown.empty();
  for (size_t i = 0; i < own; ++i) hides |= !feeds(i);
  Counts counts = old.counts;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_hidden =
        feeds(i) && (i >= own || (hides && std::ranges::count(shown, old.outputs[i].name) == 0));
    for (size_t k = 0; k < counts.axes.size(); ++k) {
      if (std::cmp_not_equal(old.counts.axes[k].output, i)) continue;
      if (feeds(i)) fail("\"{}\" cannot feed a state, since its size varies", old.outputs[i].name);
      counts.axes[k].output = static_cast<int>(result.outputs().size());
    }
    if (!is_hidden) result.add_output(old.outputs[i].name, outputs[i]);
  }
  result.set_counts(std::move(counts));
  for (const auto& [i, output] : feeder) {
    const Port& written = old.outputs[output];
    result.add_output(written.name, shaped_as(result, outputs[output], old.inputs[i], written));
  }
  return result;
}

Graph with_plain_states(const Graph& graph) {
  const Signature& old = graph.signature();
  if (old.state_count == 0) return graph;
  if (!old.counts.empty())
    fail(ErrorKind::kUnsupported, "the model has both states and results of varying size");
  Graph result = empty_graph_like(old);
  std::vector<ValueId> inputs;
  for (const Port& port : old.inputs) {
    for (const Dim& dim : port.type.shape) {
      if (dim.is_constant() || dim.as_symbol()) continue;
      fail(ErrorKind::kUnsupported,
           "the state \"{}\" of shape {} cannot be an input; pin the model's sizes with --shape",
           port.name, to_text(port.type.shape, old.symbols));
    }
    inputs.push_back(result.add_input(port.name, port.type));
  }
  const std::vector<ValueId> outputs = add_nodes_of(graph, result, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) result.add_output(old.outputs[i].name, outputs[i]);
  return result;
}

Graph with_states_at_rest(const Graph& graph) {
  const Signature& old = graph.signature();
  if (old.state_count == 0) return graph;
  const Signature own = without_states(old);
  Graph result = empty_graph_like(old);
  std::vector<ValueId> inputs;
  for (const Port& port : own.inputs) inputs.push_back(result.add_input(port.name, port.type));
  for (const State& state : states_of(old)) {
    const TensorType& type = state.read.type;
    const ValueId zero = result.add_constant(Tensor(type.element, Extents(type.rank(), 1)));
    inputs.push_back(result.add(Expand{type.shape}, {zero}, {{state.read.name}}));
  }
  const std::vector<ValueId> outputs = add_nodes_of(graph, result, inputs);
  for (size_t i = 0; i < own.outputs.size(); ++i)
    result.add_output(own.outputs[i].name, outputs[i]);
  return without_dead_nodes(result);
}

}  // namespace cuboid
