#include "cuda/compile/perceptron.hpp"

#include "base/checked.hpp"
#include "cuda/compile/tactics/attention/attention_problem.hpp"

namespace cuboid::cuda {
namespace {

// Wider rows leave a tile no room, and their products take longer than their traffic anyway.
constexpr int64_t kWidestRow = 192;

bool is_linear(const Graph& graph, const Node& node) {
  const auto* conv = node.as<Conv>();
  const Tensor* weights = conv != nullptr ? graph.constant(node.inputs[1]) : nullptr;
  return weights != nullptr && weights->type() == DType::kF32 && weights->count() > 0 &&
         conv->groups == 1 && is_pointwise(conv->window) &&
         is_float(node.numerics.products.operands) && node.numerics.products.is_reduced() &&
         is_float(graph.stored_type(node.outputs[0]));
}

// [filters, channels], or its transpose, in whole vectors of `type`.
View matrix_of(const Setting& setting, const Tensor& weights, DType type, bool is_transposed) {
  const int64_t channels = weights.extents().back();
  const int64_t columns = is_transposed ? weights.extents()[0] : channels;
  const Extents padded = {weights.count() / columns, round_up(columns, kChannelPadding)};
  View view = setting.workspace.lazy_constant(type, padded, [=] {
    Tensor matrix(type, padded);
    for (int64_t i = 0; i < weights.count(); ++i) {
      const int64_t filter = i / channels;
      const int64_t channel = i % channels;
      matrix.set_real(
          is_transposed ? (channel * padded[1]) + filter : (filter * padded[1]) + channel,
          weights.real(i));
    }
    return matrix.bytes();
  });
  view.shape.back() = columns;
  view.padding = padded[1] - columns;
  return view;
}

}  // namespace

bool is_perceptron(const Graph& graph, const Node& first, const Node& second) {
  if (!is_linear(graph, first) || !is_linear(graph, second) ||
      second.inputs[0] != first.outputs[0] || first.epilogue.expr.empty() ||
      first.numerics.products != second.numerics.products)
    return false;
  const auto is_row = [&](ValueId operand) {
    const Tensor* values = graph.constant(operand);
    return values != nullptr && values->count() == values->extents().back();
  };
  return std::ranges::all_of(first.epilogue.operands, is_row) &&
         graph.shape(first.inputs[1]).back().value() <= kWidestRow &&
         graph.shape(second.inputs[1])[0].value() <= kWidestRow;
}

Tactics perceptron_tactics(const Graph& graph, const Perceptron& given, const Setting& setting) {
  const Arithmetic arithmetic = given.first.numerics.products;
  const std::optional<View> x = reshaped(given.x, {given.x.rows(), given.x.channels()});
  if (!x || !setting.device.has_mma(arithmetic.operands)) return {};
  const auto weights = [&](const Node& layer, bool is_transposed) {
    return matrix_of(setting, *graph.constant(layer.inputs[1]), arithmetic.operands, is_transposed);
  };
  const Attention op{.score = given.first.epilogue.expr};
  AttentionProblem problem{.op = op,
                           .inputs = {*x, weights(given.first, false), weights(given.second, true)},
                           .constants = {nullptr, nullptr, nullptr},
                           .arithmetic = arithmetic,
                           .output = given.output,
                           .has_softmax = false};
  for (size_t i = 0; i < given.first_operands.size(); ++i) {
    const View& operand = given.first_operands[i];
    problem.inputs.push_back(*reshaped(operand, {1, operand.channels()}));
    problem.constants.push_back(graph.constant(given.first.epilogue.operands[i]));
  }
  return tensor_core_tactics(setting, problem);
}

}  // namespace cuboid::cuda
