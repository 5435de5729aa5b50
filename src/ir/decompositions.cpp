#include <algorithm>
#include <numeric>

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

ValueId add_binary(Graph& graph, ScalarOp op, ValueId a, ValueId b, const Origin& origin) {
  Expr expr;
  const int left = expr.operand(0, graph.type(a).element);
  expr.apply(op, left, expr.operand(1, graph.type(b).element));
  return graph.add(Map{expr}, {a, b}, origin);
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

ValueId decompose(Graph& graph, const RowNorm& op, const Inputs& inputs, const Origin& origin) {
  if (inputs.size() != 1 || !is_float(graph.type(inputs[0]).element))
    fail("it takes 1 input, of floating-point numbers");
  ValueId x = inputs[0];
  const DType type = graph.type(x).element;
  const Reduce mean{Reduce::Kind::kMean, {graph.type(x).rank() - 1}};
  if (op.centred) x = add_binary(graph, ScalarOp::kSub, x, graph.add(mean, {x}, origin), origin);
  const ValueId variance =
      graph.add(mean, {add_binary(graph, ScalarOp::kMul, x, x, origin)}, origin);
  Expr divisor;
  const int padded =
      divisor.apply(ScalarOp::kAdd, divisor.operand(0, type), divisor.real(op.epsilon, type));
  const int root = divisor.apply(ScalarOp::kSqrt, padded);
  divisor.apply(ScalarOp::kMax, root, divisor.real(op.least_divisor, type));
  return add_binary(graph, ScalarOp::kDiv, x, graph.add(Map{divisor}, {variance}, origin), origin);
}

ValueId decompose(Graph& graph, const Attention& op, const Inputs& inputs, const Origin& origin) {
  if (inputs.size() < (op.has_factor ? 4 : 3) || graph.type(inputs[1]).rank() < 2)
    fail("it takes matrices of queries, keys and values, and then its terms");
  const int last = graph.type(inputs[1]).rank() - 1;
  Transpose swap{std::vector<int>(last + 1)};
  std::iota(swap.permutation.begin(), swap.permutation.end(), 0);
  std::swap(swap.permutation[last - 1], swap.permutation[last]);

  const ValueId scores = graph.add(MatMul{}, {inputs[0], graph.add(swap, {inputs[1]}, origin)},
                                   origin, {op.score, {inputs.begin() + 3, inputs.end()}});
  ValueId weights = graph.add(Softmax{last}, {scores}, origin);
  if (op.zeroes_nan) {
    Expr expr;
    const int weight = expr.operand(0, graph.type(weights).element);
    const int is_nan = expr.apply(ScalarOp::kIsNan, weight);
    expr.apply(ScalarOp::kSelect, is_nan, expr.real(0, graph.type(weights).element), weight);
    weights = graph.add(Map{expr}, {weights}, origin);
  }
  if (op.has_factor) weights = add_binary(graph, ScalarOp::kMul, weights, inputs.back(), origin);
  return graph.add(MatMul{}, {weights, inputs[2]}, origin);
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
