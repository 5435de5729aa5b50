#include "support/graphs.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/text.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {

Window window_of(const Extents& sizes, int64_t stride, int64_t pad) {
  Window window;
  for (const int64_t size : sizes) {
    window.push_back({.size = size, .stride = stride, .pad_before = pad, .pad_after = pad});
  }
  return window;
}

std::vector<Tensor> random_inputs(const Graph& graph, uint64_t seed,
                                  std::span<const int64_t> symbols) {
  std::vector<Tensor> inputs;
  for (const Port& port : graph.signature().inputs) {
    const bool real = is_float(port.type.element);
    inputs.push_back(random_tensor(port.type.element, evaluate(port.type.shape, symbols),
                                   (seed << 32) + inputs.size(), real ? -1 : 0, real ? 1 : 4));
  }
  return inputs;
}

ValueId GraphBuilder::input(Shape shape, DType element) {
  return add_input(text("x{}", inputs().size()), {element, std::move(shape)});
}

void GraphBuilder::output(ValueId value) { add_output(text("y{}", outputs().size()), value); }

ValueId GraphBuilder::random(Extents extents, double low, double high, DType element) {
  return add_constant(random_tensor(element, std::move(extents), value_count(), low, high));
}

ValueId GraphBuilder::scalar(double value, int rank, DType element) {
  return add_constant(Tensor::of_reals(element, Extents(rank, 1), {&value, 1}));
}

ValueId GraphBuilder::map(ScalarOp op, std::vector<ValueId> operands) {
  Expr expr;
  std::array<int, 3> arguments = {-1, -1, -1};
  for (int i = 0; i < std::ssize(operands); ++i) {
    arguments.at(i) = expr.operand(i, type(operands[i]).element);
  }
  expr.apply(op, arguments[0], arguments[1], arguments[2]);
  return add(Map{expr}, std::move(operands));
}

ValueId GraphBuilder::cast(ValueId x, DType element) {
  Expr expr;
  expr.cast(expr.operand(0, type(x).element), element);
  return add(Map{expr}, {x});
}

ValueId GraphBuilder::relu(ValueId x) {
  Expr expr;
  const int operand = expr.operand(0, type(x).element);
  expr.apply(ScalarOp::kMax, operand, expr.real(0, type(x).element));
  return add(Map{expr}, {x});
}

ValueId GraphBuilder::conv(ValueId x, int64_t filters, Window window, int64_t groups) {
  Extents extents = {filters};
  for (const WindowAxis& axis : window) extents.push_back(axis.size);
  extents.push_back(shape(x).back().value() / groups);
  // Keeps the activations of a deep network near 1.
  const double bound = std::sqrt(3.0 / static_cast<double>(tap_count(window) * extents.back()));
  const ValueId weights = random(extents, -bound, bound, type(x).element);
  return add(Conv{std::move(window), groups}, {x, weights});
}

ValueId GraphBuilder::transpose(ValueId x, std::vector<int> permutation) {
  return add(Transpose{std::move(permutation)}, {x});
}

ValueId GraphBuilder::reshape(ValueId x, Shape shape) {
  return add(Reshape{std::move(shape)}, {x});
}

ValueId GraphBuilder::channels_last(ValueId x) {
  std::vector<int> order(type(x).rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return transpose(x, order);
}

ValueId GraphBuilder::channels_first(ValueId x) {
  std::vector<int> order(type(x).rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return transpose(x, order);
}

}  // namespace cuboid::test
