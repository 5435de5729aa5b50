#include "jobs/models/rounding.hpp"

#include "cuda/compile/storage.hpp"
#include "reference/evaluate.hpp"

namespace cuboid {
namespace {

Expr rounding_to(Precision precision) {
  Expr expr;
  const int x = expr.operand(0, DType::kF32);
  if (precision != Precision::kTf32) {
    expr.cast(expr.cast(x, precision == Precision::kFp16 ? DType::kF16 : DType::kBF16),
              DType::kF32);
    return expr;
  }
  // Veltkamp's splitting, which drops the last 13 bits.
  const int wide = expr.apply(ScalarOp::kMul, x, expr.real(8193, DType::kF32));
  expr.apply(ScalarOp::kSub, wide, expr.apply(ScalarOp::kSub, wide, x));
  return expr;
}

ValueId rounded(Graph& graph, ValueId value, Precision precision, const Origin& origin) {
  if (precision == Precision::kFp32 || graph.type(value).element != DType::kF32) return value;
  const Tensor* known = graph.constant(value);
  if (known == nullptr) return graph.add(Map{rounding_to(precision)}, {value}, origin);
  Graph alone;
  alone.add_output("rounded", alone.add(Map{rounding_to(precision)}, {alone.add_constant(*known)}));
  return graph.add_constant(reference::evaluate(alone, {})[0]);
}

}  // namespace

std::vector<DType> stored_types(const Graph& graph, Precision precision) {
  cuda::Workspace workspace;
  return cuda::Storage(graph, precision, workspace, {}).types();
}

Graph with_gpu_rounding(const Graph& graph, const std::vector<DType>& stored, Precision precision) {
  return without_dead_nodes(graph.rebuilt([&](Graph& target) {
    std::vector<ValueId> new_id(graph.value_count());
    for (size_t i = 0; i < graph.inputs().size(); ++i)
      new_id[graph.inputs()[i]] = target.inputs()[i];
    for (Node node : graph.nodes()) {
      if (node.as<Input>() != nullptr) continue;
      const bool multiplies = node.as<Conv>() != nullptr || node.as<ConvTranspose>() != nullptr ||
                              node.as<MatMul>() != nullptr;
      for (ValueId& value : node.inputs) {
        value = rounded(target, new_id[value],
                        multiplies ? cuda::precision_of(node, precision) : Precision::kFp32,
                        node.origin);
      }
      for (ValueId& value : node.epilogue.operands) value = new_id[value];
      ValueId next = target.add(node.op, node.inputs, node.origin, node.epilogue);
      for (const ValueId output : node.outputs) {
        const Precision kept = stored[output] == DType::kF16    ? Precision::kFp16
                               : stored[output] == DType::kBF16 ? Precision::kBf16
                                                                : Precision::kFp32;
        new_id[output] = rounded(target, next++, kept, node.origin);
      }
    }
    std::vector<ValueId> outputs;
    for (const ValueId output : graph.outputs()) outputs.push_back(new_id[output]);
    return outputs;
  }));
}

}  // namespace cuboid
