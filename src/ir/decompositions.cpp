#include <algorithm>

#include "base/error.hpp"
#include "ir/op_traits.hpp"

namespace cuboid {
namespace {

// The operands of a Quantize or Dequantize, in a float type that holds its integers exactly.
struct QuantizationExpr {
  Expr expr;
  DType work = DType::kF32;
  int x = 0;
  int scale = 0;
  int zero_point = 0;

  QuantizationExpr(const Graph& graph, const Inputs& inputs, DType integers) {
    const auto is_double = [&](ValueId value) { return graph.type(value).element == DType::kF64; };
    if (size_bytes(integers) > 2 || std::any_of(inputs.begin(), inputs.end(), is_double)) {
      work = DType::kF64;
    }
    const auto operand = [&](int i) {
      return expr.cast(expr.operand(i, graph.type(inputs[i]).element), work);
    };
    x = operand(0);
    scale = operand(1);
    zero_point = operand(2);
  }
};

Expr quantize_expr(const Graph& graph, const Inputs& inputs, const Quantize& op) {
  auto [expr, work, x, scale, zero_point] = QuantizationExpr(graph, inputs, op.type);
  // Rounding the quotient to the scale's type decides the ties.
  const int quotient =
      expr.cast(expr.apply(ScalarOp::kDiv, x, scale), graph.type(inputs[1]).element);
  int level = expr.apply(ScalarOp::kRound, expr.cast(quotient, work));
  level = expr.apply(ScalarOp::kAdd, level, zero_point);
  level = expr.apply(ScalarOp::kMax, level, expr.integer(op.lowest, work));
  level = expr.apply(ScalarOp::kMin, level, expr.integer(op.highest, work));
  return expr.simplified(expr.cast(level, op.type));
}

Expr dequantize_expr(const Graph& graph, const Inputs& inputs) {
  auto [expr, work, x, scale, zero_point] =
      QuantizationExpr(graph, inputs, graph.type(inputs[0]).element);
  const int value = expr.apply(ScalarOp::kMul, expr.apply(ScalarOp::kSub, x, zero_point), scale);
  return expr.simplified(expr.cast(value, graph.type(inputs[1]).element));
}

ValueId add_filled_vector(Graph& graph, DType type, const Dim& length, double value) {
  const ValueId one = graph.add_constant(Tensor::of_reals(type, {1}, {&value, 1}));
  return graph.add(Expand{{length}}, {one});
}

}  // namespace

ValueId add_split_norm(Graph& graph, const Norm& norm, const Inputs& inputs, const Origin& origin) {
  const ValueId scale = graph.add(NormCoefficients{norm}, inputs, origin);
  const DType type = graph.type(scale).element;
  Expr expr;
  const int x = expr.operand(0, type);
  const int product = expr.apply(ScalarOp::kMul, x, expr.operand(1, type));
  expr.apply(ScalarOp::kAdd, product, expr.operand(2, type));
  return graph.add(Map{expr}, {inputs[0], scale, scale + 1}, origin);
}

ValueId decompose(Graph& graph, const Norm& op, const Inputs& inputs, const Origin& origin) {
  Inputs all = inputs;
  if (op.channel_axis) {
    const TensorType x = graph.type(inputs[0]);
    for (const double gamma_then_beta : {1, 0})
      all.push_back(
          add_filled_vector(graph, x.element, x.shape[*op.channel_axis], gamma_then_beta));
  }
  return add_split_norm(graph, op, all, origin);
}

ValueId decompose(Graph& graph, const Quantize& op, const Inputs& inputs, const Origin& origin) {
  return graph.add(Map{quantize_expr(graph, inputs, op)}, inputs, origin);
}

ValueId decompose(Graph& graph, const Dequantize& /*op*/, const Inputs& inputs,
                  const Origin& origin) {
  const auto type = [&](int i) { return graph.type(inputs[i]).element; };
  if (inputs.size() != 3 || !is_integer(type(0)) || !is_float(type(1)) || !is_integer(type(2)))
    fail("it takes 3 inputs: integers, a float scale and an integer zero point");
  return graph.add(Map{dequantize_expr(graph, inputs)}, inputs, origin);
}

}  // namespace cuboid
