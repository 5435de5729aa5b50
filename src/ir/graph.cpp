#include "ir/graph.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "ir/infer.hpp"
#include "ir/node_checks.hpp"

namespace cuboid {
namespace {

// The same for d == h and h == d, and for d - 2 >= 1 and d >= 3.
std::string key_of(const Requirement& requirement) {
  const Dim excess = requirement.left - requirement.right;
  if (requirement.relation == Requirement::Relation::kAtLeast) return excess.to_text() + ">=0";
  return std::min(excess.to_text(), (-excess).to_text());
}

}  // namespace

void Origin::merge(const Origin& other) {
  // More help nobody to find the layer, and would make fusing a long chain quadratic.
  constexpr size_t kMostNames = 64;
  for (const std::string& name : other.names) {
    if (names.size() >= kMostNames) break;
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  }
  if (!precision) precision = other.precision;
}

std::string Origin::to_text() const { return join(names, " + "); }

std::vector<ValueId> Node::reads() const {
  std::vector<ValueId> values = inputs;
  values.insert(values.end(), epilogue.operands.begin(), epilogue.operands.end());
  return values;
}

int Graph::add_symbol(std::string name) {
  signature_.symbols.push_back(std::move(name));
  return static_cast<int>(signature_.symbols.size()) - 1;
}

ValueId Graph::add_input(std::string name, TensorType type) {
  const ValueId value = append({.op = Input{type.element, type.shape}, .origin = {{name}}});
  inputs_.push_back(value);
  signature_.inputs.push_back({std::move(name), std::move(type)});
  return value;
}

ValueId Graph::add_state(std::string name, TensorType type) {
  ++signature_.state_count;
  return add_input(std::move(name), std::move(type));
}

void Graph::add_output(std::string name, ValueId value) {
  check_value(value);
  outputs_.push_back(value);
  signature_.outputs.push_back({std::move(name), types_[value]});
}

ValueId Graph::add_constant(Tensor value) { return add(Constant{std::move(value)}, {}); }

ValueId Graph::add(Op op, std::vector<ValueId> inputs, Origin origin, Epilogue epilogue) {
  if (std::holds_alternative<Input>(op)) fail("an input joins a graph only with its name");
  return append({.op = std::move(op),
                 .inputs = std::move(inputs),
                 .epilogue = std::move(epilogue),
                 .origin = std::move(origin)});
}

ValueId Graph::append(Node node) {
  for (const ValueId value : node.reads()) check_value(value);
  Inferred inferred = infer(*this, node);
  for (Requirement& requirement : inferred.requirements) keep(std::move(requirement));
  for (TensorType& type : inferred.outputs) {
    node.outputs.push_back(value_count());
    types_.push_back(std::move(type));
    producers_.push_back(static_cast<NodeId>(nodes_.size()));
  }
  nodes_.push_back(std::move(node));
  return nodes_.back().outputs[0];
}

void Graph::check_value(ValueId value) const {
  if (value < 0 || value >= value_count()) {
    fail("value {} is read, but only {} are made before it", value, value_count());
  }
}

void Graph::require(Requirement requirement) {
  if (requirement.relation > Requirement::Relation::kAtLeast) {
    fail("the relation {} is unknown", static_cast<int>(requirement.relation));
  }
  const std::optional<bool> holds =
      decide(requirement.left, requirement.relation, requirement.right);
  if (holds == false) {
    fail("{}, but {} is {} {}", requirement.reason, requirement.left.to_text(signature_.symbols),
         requirement.relation == Requirement::Relation::kEqual ? "not" : "less than",
         requirement.right.to_text(signature_.symbols));
  }
  if (!holds) keep(std::move(requirement));
}

void Graph::keep(Requirement requirement) {
  if (requirements_are_implied_ || !known_requirements_.insert(key_of(requirement)).second) return;
  signature_.requirements.push_back(std::move(requirement));
}

Graph Graph::rebuilt(const std::function<std::vector<ValueId>(Graph&)>& add_nodes) const {
  Graph graph;
  graph.signature_.symbols = signature_.symbols;
  graph.signature_.requirements = signature_.requirements;
  graph.signature_.state_count = signature_.state_count;
  graph.signature_.time_axes = signature_.time_axes;
  graph.signature_.counts = signature_.counts;
  graph.known_requirements_ = known_requirements_;
  graph.is_body_ = is_body_;
  graph.nodes_.reserve(nodes_.size());
  for (const Port& input : signature_.inputs) graph.add_input(input.name, input.type);

  graph.requirements_are_implied_ = true;
  const std::vector<ValueId> outputs = add_nodes(graph);
  graph.requirements_are_implied_ = false;

  expect(outputs.size() == outputs_.size(), "a rebuilt graph has every output");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& output = signature_.outputs[i];
    expect(graph.type(outputs[i]) == output.type, "a rebuilt graph keeps its outputs' types");
    graph.add_output(output.name, outputs[i]);
  }
  return graph;
}

DType Graph::stored_type(ValueId value) const {
  const Node& node = producer(value);
  expect(node.numerics.stored.size() == node.outputs.size(), "the graph's numerics are assigned");
  return node.numerics.stored[value - node.outputs[0]];
}

void Graph::drop_elements(ValueId constant) {
  std::get<Constant>(nodes_[producer_id(constant)].op).value.drop_elements();
}

Graph Graph::new_body() const {
  Graph body;
  body.signature_.symbols = signature_.symbols;
  body.is_body_ = true;
  return body;
}

const Tensor* Graph::constant(ValueId value) const {
  const auto* op = producer(value).as<Constant>();
  return op != nullptr ? &op->value : nullptr;
}

std::vector<std::vector<NodeId>> Graph::readers() const {
  std::vector<std::vector<NodeId>> result(types_.size());
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    for (const ValueId value : nodes_[id].reads()) result[value].push_back(id);
  }
  return result;
}

Graph without_dead_nodes(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes();
  std::vector<bool> live(nodes.size());
  for (const ValueId output : graph.outputs()) live[graph.producer_id(output)] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const ValueId value : nodes[id].reads()) live[graph.producer_id(value)] = true;
  }

  return graph.rebuilt([&](Graph& result) {
    std::vector<ValueId> new_id(graph.value_count());
    const auto renumbered = [&](std::vector<ValueId> values) {
      for (ValueId& value : values) value = new_id[value];
      return values;
    };
    for (size_t i = 0; i < graph.inputs().size(); ++i)
      new_id[graph.inputs()[i]] = result.inputs()[i];
    for (size_t id = 0; id < nodes.size(); ++id) {
      const Node& node = nodes[id];
      if (!live[id] || node.as<Input>() != nullptr) continue;
      ValueId next = result.add(node.op, renumbered(node.inputs), node.origin,
                                {node.epilogue.expr, renumbered(node.epilogue.operands)});
      for (const ValueId output : node.outputs) new_id[output] = next++;
    }
    return renumbered(graph.outputs());
  });
}

}  // namespace cuboid
