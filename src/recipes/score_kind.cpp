#include "recipes/score_kind.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "ir/op_traits.hpp"

namespace cuboid {
namespace {

// A mean of probabilities with weights such as 1/3 may round to just above 1.
constexpr double kLargestProbability = 1.0001;
// Larger constants are weights, which say nothing of what the scores are.
constexpr int64_t kMostSurveyedElements = 1 << 16;

// What holds for each element of a tensor, whatever the inputs are.
struct Known {
  double lowest = -INFINITY;
  double highest = INFINITY;
  bool is_whole = false;
  bool is_logit = false;  // it is linear in the result of a layer of weights, or of a log-softmax
  bool is_fixed = false;
  bool is_quantised = false;  // it stands for fractions, so it is no label even if it is whole

  bool is_probability() const { return lowest >= 0 && highest <= kLargestProbability; }
};

constexpr Known kLogit = {.is_logit = true};
constexpr Known kProbability = {.lowest = 0, .highest = 1};

// It is one or the other.
Known either(const Known& a, const Known& b) {
  return {.lowest = std::min(a.lowest, b.lowest),
          .highest = std::max(a.highest, b.highest),
          .is_whole = a.is_whole && b.is_whole,
          .is_logit = (a.is_logit && (b.is_logit || b.is_fixed)) || (b.is_logit && a.is_fixed),
          .is_fixed = a.is_fixed && b.is_fixed,
          .is_quantised = a.is_quantised || b.is_quantised};
}

Known averaged(Known known) {
  known.is_whole = false;
  return known;
}

// What has bounds was a probability, so more than two levels of it are a scale.
Known rounded(const Known& known) {
  if (known.is_whole) return known;
  return {.lowest = std::floor(known.lowest),
          .highest = std::ceil(known.highest),
          .is_whole = true,
          .is_quantised =
              known.is_quantised || (known.lowest >= 0 && known.highest > kLargestProbability &&
                                     std::isfinite(known.highest))};
}

Known of_type(Known known, DType type) {
  if (is_float(type)) return known;
  return type == DType::kBool ? Known{0, 1, true} : rounded(known);
}

Known of_number(double value) {
  if (std::isnan(value)) return {.is_fixed = true};
  return {value, value, value == std::floor(value), false, true};
}

Known of_constant(const Tensor& values) {
  if (values.count() == 0 || values.count() > kMostSurveyedElements) return {.is_fixed = true};
  Known known = of_number(values.real(0));
  for (int64_t i = 1; i < values.count(); ++i) known = either(known, of_number(values.real(i)));
  return known;
}

Known negated(Known known) {
  known.lowest = -std::exchange(known.highest, -known.lowest);
  return known;
}

Known sum(const Known& a, const Known& b) {
  Known known = either(a, b);
  known.lowest = std::isinf(known.lowest) ? -INFINITY : a.lowest + b.lowest;
  known.highest = std::isinf(known.highest) ? INFINITY : a.highest + b.highest;
  // A short cut adds what is not a product itself.
  known.is_logit = a.is_logit || b.is_logit;
  return known;
}

Known product(const Known& a, const Known& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [lowest, highest] =
      std::minmax({times(a.lowest, b.lowest), times(a.lowest, b.highest),
                   times(a.highest, b.lowest), times(a.highest, b.highest)});
  return {lowest, highest, a.is_whole && b.is_whole,
          (a.is_logit && b.is_fixed) || (b.is_logit && a.is_fixed), a.is_fixed && b.is_fixed};
}

Known reciprocal(const Known& a) {
  if (a.lowest <= 0) return {.is_fixed = a.is_fixed};
  return {.lowest = 1 / a.highest, .highest = 1 / a.lowest, .is_fixed = a.is_fixed};
}

Known greater(const Known& a, const Known& b) {
  Known known = either(a, b);
  known.lowest = std::max(a.lowest, b.lowest);
  // A floor at 0 or above leaves no side of 0 to tell.
  known.is_logit = known.is_logit && known.lowest < 0;
  return known;
}

Known of_instruction(const Instruction& step, const std::vector<Known>& earlier) {
  const auto argument = [&](int i) { return earlier[step.arguments[i]]; };
  switch (step.op) {
    case ScalarOp::kConstant:
      return of_number(is_float(step.type) ? step.real : static_cast<double>(step.integer));
    case ScalarOp::kCast:
      return argument(0);
    case ScalarOp::kNeg:
      return negated(argument(0));
    case ScalarOp::kSign:
      return {-1, 1, true};
    case ScalarOp::kFloor:
    case ScalarOp::kCeil:
    case ScalarOp::kRound:
      return rounded(argument(0));
    case ScalarOp::kExp:
      return {std::exp(argument(0).lowest), std::exp(argument(0).highest)};
    case ScalarOp::kSigmoid:
      return kProbability;
    case ScalarOp::kTanh:
      return {-1, 1};
    case ScalarOp::kAdd:
      return sum(argument(0), argument(1));
    case ScalarOp::kSub:
      return sum(argument(0), negated(argument(1)));
    case ScalarOp::kMul:
      return product(argument(0), argument(1));
    case ScalarOp::kDiv:
      return product(argument(0), reciprocal(argument(1)));
    case ScalarOp::kMax:
      return greater(argument(0), argument(1));
    case ScalarOp::kMin:
      return negated(greater(negated(argument(0)), negated(argument(1))));
    case ScalarOp::kSelect:
      return either(argument(1), argument(2));
    default:
      return {};
  }
}

Known of_map(const Expr& expr, const std::vector<Known>& operands) {
  std::vector<Known> steps;
  for (const Instruction& step : expr.code) {
    const Known known =
        step.op == ScalarOp::kOperand ? operands[step.integer] : of_instruction(step, steps);
    steps.push_back(known.is_whole ? known : of_type(known, step.type));
  }
  return steps.back();
}

Known of_softmax(const Softmax& softmax) {
  return softmax.logarithm ? Known{.highest = 0, .is_logit = true} : kProbability;
}

Known of_reduction(const Reduce& reduce, const Known& input) {
  if (reduce.kind == Reduce::Kind::kMean) return averaged(input);
  if (reduce.kind == Reduce::Kind::kMax || reduce.kind == Reduce::Kind::kMin) return input;
  return {.is_whole = input.is_whole,
          .is_logit = input.is_logit && reduce.kind == Reduce::Kind::kSum};
}

template <typename... Ops>
bool is_any(const Node& node) {
  return (std::holds_alternative<Ops>(node.op) || ...);
}

// An op that is not named here gives what could be anything, which is always safe.
Known of_node(const Graph& graph, const Node& node, const std::vector<Known>& inputs) {
  if (const auto* constant = node.as<Constant>()) return of_constant(constant->value);
  if (const auto* map = node.as<Map>()) return of_map(map->expr, inputs);
  if (const auto* softmax = node.as<Softmax>()) return of_softmax(*softmax);
  if (const auto* reduce = node.as<Reduce>()) return of_reduction(*reduce, inputs[0]);
  if (const auto* choice = node.as<ArgReduce>()) {
    const Dim& classes = graph.shape(node.inputs[0])[choice->axis];
    return {0, classes.is_constant() ? static_cast<double>(classes.value() - 1) : INFINITY, true};
  }
  if (const auto* pool = node.as<Pool>(); pool != nullptr && pool->kind != Pool::Kind::kSum)
    return pool->kind == Pool::Kind::kMax ? inputs[0] : averaged(inputs[0]);
  if (const auto* resize = node.as<Resize>())
    return resize->interpolation == Interpolation::kNearest ? inputs[0] : averaged(inputs[0]);
  if (has_role(node, kMultiplies)) {
    // Weights from 0 to 1 may only smooth or pick probabilities.
    return inputs[0].is_probability() && inputs[1].is_probability() ? Known{} : kLogit;
  }
  if (is_any<Quantize>(node)) return {.is_quantised = true};
  if (is_any<Norm>(node)) return {.is_logit = inputs[0].is_logit};
  // One class of a log-softmax is no logit.
  if (is_any<Slice, Gather>(node) && inputs[0].is_logit && inputs[0].highest <= 0) return {};
  if (has_role(node, kView) || is_any<Gather>(node)) return inputs[0];
  if (!has_role(node, kMoves)) return {};
  Known all = inputs[0];
  for (const Known& each : inputs) all = either(all, each);
  return all;
}

// The values that a quantised model rounds are still what they were.
std::optional<ValueId> before_quantising(const Graph& graph, const Node& node) {
  if (node.as<Dequantize>() == nullptr) return std::nullopt;
  const Node& source = graph.producer(node.inputs[0]);
  return source.as<Quantize>() != nullptr ? std::optional(source.inputs[0]) : std::nullopt;
}

}  // namespace

ScoreKind score_kind(const Graph& graph) {
  if (graph.outputs().empty()) return ScoreKind::kUnknown;
  std::vector<Known> values(graph.value_count());
  for (const Node& node : graph.nodes()) {
    std::vector<Known> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(values[input]);
    const std::optional<ValueId> source = before_quantising(graph, node);
    const Known known = source ? averaged(values[*source]) : of_node(graph, node, inputs);
    for (const ValueId output : node.outputs)
      values[output] = known.is_whole ? known : of_type(known, graph.type(output).element);
  }
  const Known& scores = values[graph.outputs()[0]];
  if (scores.is_probability()) return ScoreKind::kProbabilities;
  if (scores.is_quantised) return ScoreKind::kUnknown;
  if (scores.is_whole) return ScoreKind::kLabels;
  return scores.is_logit ? ScoreKind::kLogits : ScoreKind::kUnknown;
}

}  // namespace cuboid
