// The body of a Scan is a graph like any other, once it has all that it can know.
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

// Stands for a result that nothing reads, and so is dropped with the dead nodes.
ValueId unread_result(Rewriter& edit, const TensorType& type) {
  const ValueId zero = edit.add_constant(Tensor(type.element, Extents(type.rank(), 1)));
  return edit.add(Expand{type.shape}, {zero});
}

Replacement with_optimised_body(Rewriter& edit, const Node& node, const Optimiser& optimise) {
  const Scan& op = *node.as<Scan>();
  Graph body = op.body->new_body();
  std::vector<ValueId> operands;
  std::vector<ValueId> seen;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Tensor* constant = edit.constant(node.inputs[i]);
    if (constant != nullptr && i >= first_invariant(op)) {
      seen.push_back(body.add_constant(*constant));
    } else {
      seen.push_back(add_body_input(body, op.body->signature().inputs[i].type));
      operands.push_back(node.inputs[i]);
    }
  }
  const std::vector<ValueId> results = add_nodes_of(*op.body, body, seen);

  Scan scan = op;
  scan.output_axes.clear();
  std::vector<bool> is_kept;
  for (int i = 0; i < std::ssize(results); ++i) {
    is_kept.push_back(i < op.states || edit.source_uses(node.outputs[i]) > 0);
    if (!is_kept[i]) continue;
    add_body_output(body, results[i]);
    if (i >= op.states) scan.output_axes.push_back(op.output_axes[i - op.states]);
  }
  scan.body = std::make_shared<Graph>(optimise(body));

  ValueId next = edit.add(scan, operands, node.origin);
  Replacement outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    outputs.push_back(is_kept[i] ? next++
                                 : unread_result(edit, edit.source().type(node.outputs[i])));
  }
  return outputs;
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

Rule optimise_bodies(Optimiser optimise) {
  return [optimise = std::move(optimise)](Rewriter& edit, const Node& node) {
    return node.as<Scan>() != nullptr ? with_optimised_body(edit, node, optimise) : Replacement{};
  };
}

}  // namespace cuboid::passes
