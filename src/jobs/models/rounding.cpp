#include "jobs/models/rounding.hpp"

#include "ir/op_traits.hpp"
#include "reference/evaluate.hpp"

namespace cuboid {
namespace {

Expr rounding_to(const Arithmetic& arithmetic) {
  Expr expr;
  const int x = expr.operand(0, DType::kF32);
  if (!arithmetic.tf32) {
    expr.cast(expr.cast(x, arithmetic.operands), DType::kF32);
    return expr;
  }
  // Veltkamp's splitting, which drops the last 13 bits.
  const int wide = expr.apply(ScalarOp::kMul, x, expr.real(8193, DType::kF32));
  expr.apply(ScalarOp::kSub, wide, expr.apply(ScalarOp::kSub, wide, x));
  return expr;
}

ValueId rounded(Graph& graph, ValueId value, const Arithmetic& arithmetic, const Origin& origin) {
  if (!arithmetic.is_reduced() || graph.type(value).element != DType::kF32) return value;
  const Tensor* known = graph.constant(value);
  if (known == nullptr) return graph.add(Map{rounding_to(arithmetic)}, {value}, origin);
  Graph alone;
  alone.add_output("rounded",
                   alone.add(Map{rounding_to(arithmetic)}, {alone.add_constant(*known)}));
  return graph.add_constant(reference::evaluate(alone, {})[0]);
}

}  // namespace

Graph with_gpu_rounding(const Graph& graph) {
  return without_dead_nodes(graph.rebuilt([&](Graph& target) {
    std::vector<ValueId> new_id(graph.value_count());
    for (size_t i = 0; i < graph.inputs().size(); ++i)
      new_id[graph.inputs()[i]] = target.inputs()[i];
    for (Node node : graph.nodes()) {
      if (node.as<Input>() != nullptr) continue;
      const Arithmetic products =
          has_role(node, kMultiplies) ? node.numerics.products : Arithmetic{};
      constexpr size_t kMostMultiplied = 3;  // an Attention's terms follow them
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        node.inputs[i] = rounded(target, new_id[node.inputs[i]],
                                 i < kMostMultiplied ? products : Arithmetic{}, node.origin);
      }
      for (ValueId& value : node.epilogue.operands) value = new_id[value];
      ValueId next = target.add(node.op, node.inputs, node.origin, node.epilogue);
      for (const ValueId output : node.outputs)
        new_id[output] = rounded(target, next++, {graph.stored_type(output)}, node.origin);
    }
    std::vector<ValueId> outputs;
    for (const ValueId output : graph.outputs()) outputs.push_back(new_id[output]);
    return outputs;
  }));
}

}  // namespace cuboid
