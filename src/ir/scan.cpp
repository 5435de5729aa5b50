#include "ir/scan.hpp"

#include <algorithm>

#include "ir/infer.hpp"
#include "ir/node_checks.hpp"

namespace cuboid {
namespace {

int depth_of(const Scan& op) {
  int inner = 0;
  for (const Node& node : op.body->nodes()) {
    if (const auto* scan = node.as<Scan>()) inner = std::max(inner, depth_of(*scan));
  }
  return inner + 1;
}

class ScanInference : NodeChecks {
 public:
  ScanInference(const Graph& graph, const Node& node)
      : NodeChecks(graph, node), op_(*node.as<Scan>()) {}

  Inferred run() {
    check_structure();
    const Signature& body = op_.body->signature();
    for (int i = 0; i < std::ssize(node_.inputs); ++i) match(seen_by_body(i), body.inputs[i].type);
    const Dim steps = step_count(graph_, node_);
    at_least(steps, 1, "there must be at least one step");

    Inferred result;
    for (int i = 0; i < op_.states; ++i) {
      match(body.outputs[i].type, body.inputs[i].type);
      result.outputs.push_back(body.inputs[i].type);
    }
    for (const int axis : op_.output_axes) {
      TensorType type = body.outputs[result.outputs.size()].type;
      if (axis < 0 || axis > type.rank()) {
        fail("the shape {} cannot be stacked along axis {}", text_of(type.shape), axis);
      }
      type.shape.insert(type.shape.begin() + axis, steps);
      check_size(type);
      result.outputs.push_back(std::move(type));
    }
    result.requirements = std::move(requirements_);
    result.requirements.insert(result.requirements.end(), body.requirements.begin(),
                               body.requirements.end());
    return result;
  }

 private:
  void check_structure() const {
    if (op_.body == nullptr) fail("has no body");
    if (!node_.epilogue.expr.empty()) fail("cannot have an epilogue");
    const Signature& body = op_.body->signature();
    takes(body.inputs.size());
    if (op_.states < 0 || op_.sequence_axes.empty() ||
        op_.states + std::ssize(op_.sequence_axes) > std::ssize(body.inputs)) {
      fail("has {} states and {} sequences, but needs a sequence and has {} inputs", op_.states,
           op_.sequence_axes.size(), body.inputs.size());
    }
    if (body.outputs.empty() || op_.states + op_.output_axes.size() != body.outputs.size()) {
      fail("has {} states and stacks {} values, but its body has {} outputs", op_.states,
           op_.output_axes.size(), body.outputs.size());
    }
    if (body.symbols.size() > graph_.signature().symbols.size()) {
      fail("its body has symbols that the graph lacks");
    }
    if (depth_of(op_) > kMaxScanDepth) {
      fail(ErrorKind::kUnsupported, "loops nest more than {} deep", kMaxScanDepth);
    }
  }

  // A sequence shows the body one item.
  TensorType seen_by_body(int index) {
    TensorType type = input(index);
    if (index < first_sequence(op_) || index >= first_invariant(op_)) return type;
    const int axis = op_.sequence_axes[index - first_sequence(op_)];
    if (axis < 0 || axis >= type.rank()) {
      fail("the shape {} has no axis {}", text_of(type.shape), axis);
    }
    equal(type.shape[axis], step_count(graph_, node_), "the sequences must have one length");
    type.shape.erase(type.shape.begin() + axis);
    return type;
  }

  void match(const TensorType& given, const TensorType& taken) {
    if (given.element != taken.element || given.rank() != taken.rank()) {
      fail("its body takes {}{}, but gets {}{}", name_of(taken.element), text_of(taken.shape),
           name_of(given.element), text_of(given.shape));
    }
    for (int axis = 0; axis < given.rank(); ++axis) {
      equal(given.shape[axis], taken.shape[axis], "each step must get the shapes that it takes");
    }
  }

  const Scan& op_;
};

}  // namespace

Inferred infer_scan(const Graph& graph, const Node& node) {
  return ScanInference(graph, node).run();
}

Dim step_count(const Graph& graph, const Node& scan) {
  const Scan& op = *scan.as<Scan>();
  return graph.shape(scan.inputs[first_sequence(op)])[op.sequence_axes[0]];
}

ValueId add_body_input(Graph& body, TensorType type) {
  return body.add_input(text("in{}", body.inputs().size()), std::move(type));
}

void add_body_output(Graph& body, ValueId value) {
  body.add_output(text("out{}", body.outputs().size()), value);
}

std::vector<ValueId> add_nodes_of(const Graph& source, Graph& target,
                                  std::span<const ValueId> inputs,
                                  const std::map<ValueId, ValueId>& replaced) {
  expect(inputs.size() == source.inputs().size(), "every input of a copied graph has a value");
  std::vector<ValueId> new_id(source.value_count());
  const auto renumbered = [&](std::vector<ValueId> values) {
    for (ValueId& value : values) value = new_id[value];
    return values;
  };
  for (size_t i = 0; i < inputs.size(); ++i) new_id[source.inputs()[i]] = inputs[i];
  for (const auto& [old_value, new_value] : replaced) new_id[old_value] = new_value;
  for (const Node& node : source.nodes()) {
    if (node.as<Input>() != nullptr || replaced.contains(node.outputs[0])) continue;
    ValueId next = target.add(node.op, renumbered(node.inputs), node.origin,
                              {node.epilogue.expr, renumbered(node.epilogue.operands)});
    for (const ValueId output : node.outputs) new_id[output] = next++;
  }
  return renumbered(source.outputs());
}

}  // namespace cuboid
