// Leaves each step of a Scan the least work. Its body is then a graph like any other.
#include <algorithm>
#include <map>
#include <memory>

#include "ir/scan.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

ValueId cast_in(Graph& body, ValueId value, DType type, const Origin& origin) {
  if (body.type(value).element == type) return value;
  Expr expr;
  expr.cast(expr.operand(0, body.type(value).element), type);
  return body.add(Map{expr}, {value}, origin);
}

DType widened(DType type) { return is_half(type) ? DType::kF32 : type; }

// Stands for a value that nothing reads, and so is dropped with the dead nodes.
template <typename Target>
ValueId unread_value(Target& target, const TensorType& type) {
  const ValueId zero = target.add_constant(Tensor(type.element, Extents(type.rank(), 1)));
  return target.add(Expand{type.shape}, {zero});
}

// The ports of a body that the Scan's readers depend on.
struct Needs {
  std::vector<bool> inputs;
  std::vector<bool> outputs;
};

Needs needs_of(const Rewriter& edit, const Node& node, const Scan& op) {
  const Graph& body = *op.body;
  Needs needs{.inputs = std::vector<bool>(node.inputs.size()),
              .outputs = std::vector<bool>(node.outputs.size())};
  std::vector<int> input_of(body.value_count(), -1);
  for (int i = 0; i < std::ssize(body.inputs()); ++i) input_of[body.inputs()[i]] = i;
  std::vector<ValueId> pending;
  const auto need_output = [&](int i) {
    needs.outputs[i] = true;
    if (i < op.states) needs.inputs[i] = true;
    pending.push_back(body.outputs()[i]);
  };
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    if (edit.source_uses(node.outputs[i]) > 0) need_output(i);
  }
  std::vector<bool> is_seen(body.value_count());
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    if (is_seen[value]) continue;
    is_seen[value] = true;
    for (const ValueId read : body.producer(value).reads()) pending.push_back(read);
    const int input = input_of[value];
    if (input >= 0) needs.inputs[input] = true;
    if (input >= 0 && input < op.states) need_output(input);
  }
  // One sequence must stay, to count the steps.
  const auto sequences_end = needs.inputs.begin() + first_invariant(op);
  if (std::find(needs.inputs.begin() + op.states, sequences_end, true) == sequences_end) {
    needs.inputs[first_sequence(op)] = true;
  }
  return needs;
}

// The sequence, as an index into the inputs, whose items `inner` multiplies by constant weights.
std::optional<int> projected_sequence(const Scan& op, const Node& inner) {
  const bool is_product = inner.as<MatMul>() != nullptr;
  if ((!is_product && inner.as<Conv>() == nullptr) || !inner.epilogue.expr.empty()) return {};
  const Tensor* weights = op.body->constant(inner.inputs[1]);
  if (weights == nullptr || (is_product && weights->rank() != 2)) return {};
  for (int i = first_sequence(op); i < first_invariant(op); ++i) {
    const bool can_join_the_batch = op.sequence_axes[i - first_sequence(op)] <= 1;
    if (op.body->inputs()[i] == inner.inputs[0] && can_join_the_batch) return i;
  }
  return {};
}

// `inner` on all items at once, with the steps as part of the batch.
ValueId for_all_steps(Rewriter& edit, ValueId sequence, const Graph& body, const Node& inner) {
  const Shape whole = edit.shape(sequence);
  Shape batched = body.shape(inner.inputs[0]);
  batched[0] = whole[0] * whole[1];
  const ValueId items = edit.reshape(sequence, batched, inner.origin);
  const ValueId weights = edit.add_constant(*body.constant(inner.inputs[1]));
  Shape shape = body.shape(inner.outputs[0]);
  shape[0] = whole[1];
  shape.insert(shape.begin(), whole[0]);
  return edit.reshape(edit.add(inner.op, {items, weights}, inner.origin), shape, inner.origin);
}

Replacement add_scan(Rewriter& edit, const Scan& op, const std::vector<ValueId>& operands,
                     const Origin& origin) {
  const ValueId first = edit.add(op, operands, origin);
  return edit.graph().producer(first).outputs;
}

}  // namespace

Scan without_half_ports(Scan op, const Origin& origin) {
  Graph body = op.body->new_body();
  std::vector<ValueId> seen;
  for (const Port& port : op.body->signature().inputs) {
    const ValueId wide = add_body_input(body, {widened(port.type.element), port.type.shape});
    seen.push_back(cast_in(body, wide, port.type.element, origin));
  }
  for (const ValueId result : add_nodes_of(*op.body, body, seen)) {
    add_body_output(body, cast_in(body, result, widened(body.type(result).element), origin));
  }
  op.body = std::make_shared<Graph>(std::move(body));
  return op;
}

Replacement simplify_scans(Rewriter& edit, const Node& node) {
  const auto* op = node.as<Scan>();
  if (op == nullptr) return {};
  const Needs needs = needs_of(edit, node, *op);
  Scan scan{.reverse = op->reverse};
  Graph body = op->body->new_body();
  std::vector<ValueId> operands;
  std::vector<ValueId> seen;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const TensorType& type = op->body->signature().inputs[i].type;
    const Tensor* constant = edit.constant(node.inputs[i]);
    if (!needs.inputs[i]) {
      seen.push_back(unread_value(body, type));
    } else if (constant != nullptr && i >= first_invariant(*op)) {
      seen.push_back(body.add_constant(*constant));
    } else {
      seen.push_back(add_body_input(body, type));
      operands.push_back(node.inputs[i]);
      if (i < op->states) ++scan.states;
      if (i >= first_sequence(*op) && i < first_invariant(*op)) {
        scan.sequence_axes.push_back(op->sequence_axes[i - first_sequence(*op)]);
      }
    }
  }
  const std::vector<ValueId> results = add_nodes_of(*op->body, body, seen);
  for (int i = 0; i < std::ssize(results); ++i) {
    if (!needs.outputs[i]) continue;
    add_body_output(body, results[i]);
    if (i >= op->states) scan.output_axes.push_back(op->output_axes[i - op->states]);
  }
  if (operands == node.inputs && body.outputs().size() == results.size()) return {};
  scan.body = std::make_shared<Graph>(without_dead_nodes(body));

  ValueId next = edit.add(scan, operands, node.origin);
  Replacement outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    outputs.push_back(needs.outputs[i] ? next++
                                       : unread_value(edit, edit.source().type(node.outputs[i])));
  }
  return outputs;
}

// One large product is much faster than a small one in each step.
Replacement hoist_projections(Rewriter& edit, const Node& node) {
  const auto* op = node.as<Scan>();
  if (op == nullptr) return {};
  Scan scan = *op;
  Graph body = op->body->new_body();
  std::vector<ValueId> operands;
  std::vector<ValueId> seen;
  const auto pass_on = [&](int first, int end) {
    for (int i = first; i < end; ++i) {
      operands.push_back(node.inputs[i]);
      seen.push_back(add_body_input(body, op->body->signature().inputs[i].type));
    }
  };
  pass_on(0, first_invariant(*op));
  std::map<ValueId, ValueId> hoisted;
  for (const Node& inner : op->body->nodes()) {
    const std::optional<int> sequence = projected_sequence(*op, inner);
    if (!sequence) continue;
    operands.push_back(for_all_steps(edit, node.inputs[*sequence], *op->body, inner));
    scan.sequence_axes.push_back(op->sequence_axes[*sequence - first_sequence(*op)]);
    hoisted[inner.outputs[0]] = add_body_input(body, op->body->type(inner.outputs[0]));
  }
  if (hoisted.empty()) return {};
  pass_on(first_invariant(*op), static_cast<int>(node.inputs.size()));
  for (const ValueId result : add_nodes_of(*op->body, body, seen, hoisted)) {
    add_body_output(body, result);
  }
  scan.body = std::make_shared<Graph>(without_dead_nodes(body));
  return add_scan(edit, scan, operands, node.origin);
}

Rule optimise_bodies(Optimiser optimise) {
  return [optimise = std::move(optimise)](Rewriter& edit, const Node& node) -> Replacement {
    if (node.as<Scan>() == nullptr) return {};
    Scan scan = *node.as<Scan>();
    scan.body = std::make_shared<Graph>(optimise(*scan.body));
    return add_scan(edit, scan, node.inputs, node.origin);
  };
}

}  // namespace cuboid::passes
