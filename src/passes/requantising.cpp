#include "passes/requantising.hpp"

#include <algorithm>
#include <cmath>

#include "ir/leaky_relu.hpp"
#include "ir/quantised.hpp"
#include "ir/quantiser.hpp"
#include "passes/levels.hpp"
#include "passes/pipeline.hpp"

namespace cuboid::passes {
namespace {

using enum ScalarOp;

// Divides a value of an expression by a positive scale, where it can by changing constants. No
// scale is left in the code, so layers that differ only in theirs share a kernel, or a launch.
class Scaler {
 public:
  // `operands` are those of `expr` from `first` on.
  Scaler(Graph& graph, const Expr& expr, const std::vector<ValueId>& operands, int first,
         const QuantiserEnd& end)
      : graph_(graph), given_(expr), expr_(expr), operands_(operands), first_(first), end_(end) {}

  Epilogue run() {
    const int value = divided(end_.unscaled, end_.scale, kMostDepth);
    std::vector<int> moved;
    for (Instruction step : given_.code) {
      for (int& argument : std::span(step.arguments).first(arity(step.op)))
        argument = moved[argument];
      const bool is_replaced = std::ssize(moved) == end_.unrounded;
      moved.push_back(is_replaced ? value : static_cast<int>(expr_.code.size()));
      expr_.code.push_back(step);
    }
    Epilogue result{expr_.simplified(moved.back())};
    for (Instruction& step : result.expr.code) {
      if (step.op != kOperand || step.integer < first_) continue;
      result.operands.push_back(operands_[step.integer - first_]);
      step.integer = std::ssize(result.operands) - 1 + first_;
    }
    return result;
  }

 private:
  static constexpr int kMostDepth = 5;

  // Of an instruction that is a constant, or reads one.
  std::optional<Tensor> divided_constant(const Instruction& step, double scale) const {
    const bool is_read = step.op == kOperand && step.integer >= first_;
    const Tensor* given = is_read ? graph_.constant(operands_[step.integer - first_]) : nullptr;
    if (given == nullptr && step.op != kConstant) return std::nullopt;
    Tensor result(DType::kF32, given != nullptr ? given->extents() : ones());
    for (int64_t i = 0; i < result.count(); ++i) {
      result.set_real(i, (given != nullptr ? given->real(i) : step.real) / scale);
      if (!std::isfinite(result.real(i))) return std::nullopt;
    }
    return result;
  }

  // A thread scales these once for all the voxels that it takes.
  bool is_coefficient(int at) const {
    const Instruction& step = given_.code[at];
    return step.op == kOperand && step.integer >= first_ &&
           graph_.producer(operands_[step.integer - first_]).as<NormCoefficients>() != nullptr;
  }
  bool is_normed(int at) const {
    const Instruction& step = given_.code[at];
    return step.op == kAdd && is_coefficient(step.arguments[1]);
  }
  bool is_cheap(int at) const {
    return is_coefficient(at) || divided_constant(given_.code[at], end_.scale);
  }

  // Whether its constants can take the scale, or some of them, at no cost.
  bool absorbs(int at, int depth) const {
    const Instruction& step = given_.code[at];
    const int b = step.arguments[1];
    if (divided_constant(step, end_.scale)) return true;
    if (step.op == kMul) return is_cheap(b);
    return depth > 0 && (step.op == kAdd || step.op == kMax || step.op == kMin) &&
           (absorbs(step.arguments[0], depth - 1) || absorbs(b, depth - 1));
  }

  int divided(int at, double scale, int depth) {
    const Instruction& step = given_.code[at];
    if (step.op == kConstant && step.real == 0) return at;
    if (std::optional<Tensor> constant = divided_constant(step, scale))
      return read(std::move(*constant));
    // leaky(x) == y + |y| * (1 - slope) / (1 + slope), with y = x * (1 + slope) / 2: one
    // instruction, not three. It rounds otherwise, so only a norm's inexact result takes it.
    if (const auto slope = leaky_slope(given_, step); slope && is_normed(step.arguments[2])) {
      const int y = divided(step.arguments[2], scale * 2 / (1 + *slope), depth);
      const int share = expr_.real((1 - *slope) / (1 + *slope), DType::kF32);
      return expr_.apply(kAdd, expr_.apply(kMul, expr_.apply(kAbs, y), share), y);
    }
    if (!absorbs(at, depth))
      return expr_.apply(kMul, at, read(*divided_constant({.op = kConstant, .real = 1}, scale)));
    const int a =
        step.op == kMul ? step.arguments[0] : divided(step.arguments[0], scale, depth - 1);
    return expr_.apply(step.op, a, divided(step.arguments[1], scale, depth - 1));
  }

  Extents ones() const { return Extents(graph_.shape(operands_.front()).size(), 1); }
  int read(Tensor constant) {
    operands_.push_back(graph_.add_constant(std::move(constant)));
    return expr_.operand(static_cast<int>(operands_.size()) - 1 + first_, DType::kF32);
  }

  Graph& graph_;
  const Expr& given_;
  Expr expr_;
  std::vector<ValueId> operands_;
  int first_;
  QuantiserEnd end_;
};

// relu(sum * a + b) / s == relu(sum * (a / s) + b / s). What only quantises keeps its division.
void fold_output_scale(Graph& graph, Node& node) {
  auto* map = std::get_if<Map>(&node.op);
  Expr& expr = map != nullptr ? map->expr : node.epilogue.expr;
  std::vector<ValueId>& operands = map != nullptr ? node.inputs : node.epilogue.operands;
  const int first = map != nullptr ? 0 : 1;
  const std::optional<QuantiserEnd> end = quantiser_end(expr);
  if (!end || end->unscaled == end->unrounded || std::ssize(operands) + first < 2) return;
  // An operand that is not read may still give the result its shape.
  if (std::ranges::count(expr.code, kOperand, &Instruction::op) != std::ssize(operands) + first)
    return;
  Epilogue scaled = Scaler(graph, expr, operands, first, *end).run();
  expr = std::move(scaled.expr);
  operands = std::move(scaled.operands);
}

// Unlike a Rule, `change` also sees nodes with epilogues, and may change their types. A node's
// inputs are those of the new graph, and its outputs those of the old.
Graph with_changed_nodes(const Graph& graph, const std::function<void(Graph&, Node&)>& change) {
  return without_dead_nodes(graph.rebuilt([&](Graph& target) {
    std::vector<ValueId> ids(graph.value_count());
    for (size_t i = 0; i < graph.inputs().size(); ++i) ids[graph.inputs()[i]] = target.inputs()[i];
    const auto renumber = [&](std::vector<ValueId>& values) {
      for (ValueId& value : values) value = ids[value];
    };
    for (Node node : graph.nodes()) {
      if (node.as<Input>() != nullptr) continue;
      renumber(node.inputs);
      renumber(node.epilogue.operands);
      change(target, node);
      ValueId next = target.add(node.op, node.inputs, node.origin, node.epilogue);
      for (const ValueId output : node.outputs) ids[output] = next++;
    }
    std::vector<ValueId> outputs = graph.outputs();
    renumber(outputs);
    return outputs;
  }));
}

bool holds_only(const Graph& graph, ValueId value, int64_t wanted) {
  const Tensor* constant = graph.constant(value);
  return constant != nullptr && constant->count() == 1 && constant->integer(0) == wanted;
}

// An int8 about -128, as ONNX Runtime makes of a ReLU, is a uint8 about 0; and a uint8 about 128 is
// an int8 about 0. Only with that zero point can the copy engine pad.
Graph with_zero_points_of_zero(const Graph& graph) {
  const std::vector<std::vector<NodeId>> readers = graph.readers();
  const auto can_shift = [&](const Node& node) {
    const auto* op = node.as<Quantize>();
    if (op == nullptr || !is_level(op->type) || op->highest - op->lowest != UINT8_MAX ||
        graph.constant(node.inputs[0]) != nullptr)
      return false;
    const int64_t zero = op->type == DType::kI8 ? INT8_MIN : -INT8_MIN;
    return holds_only(graph, node.inputs[2], zero) &&
           std::ranges::count(graph.outputs(), node.outputs[0]) == 0 &&
           std::ranges::all_of(readers[node.outputs[0]], [&](NodeId id) {
             const Node& reader = graph.nodes()[id];
             return reader.as<Dequantize>() != nullptr && holds_only(graph, reader.inputs[2], zero);
           });
  };
  if (std::ranges::none_of(graph.nodes(), can_shift)) return graph;
  return with_changed_nodes(graph, [&](Graph& target, Node& node) {
    const Node& given = graph.producer(node.outputs[0]);
    const bool dequantises = node.as<Dequantize>() != nullptr;
    const Node& quantize = dequantises ? graph.producer(given.inputs[0]) : given;
    if (!can_shift(quantize)) return;
    const Quantize other = quantize.as<Quantize>()->type == DType::kI8
                               ? Quantize{DType::kU8, 0, UINT8_MAX}
                               : Quantize{};
    if (!dequantises) node.op = other;
    node.inputs[2] =
        target.add_constant(Tensor(other.type, graph.constant(given.inputs[2])->extents()));
  });
}

}  // namespace

Graph optimise_with_levels(const Graph& graph, int64_t fewest_channels) {
  Graph optimised = optimise(with_early_quantising(with_zero_points_of_zero(graph)),
                             {.fewest_integer_channels = fewest_channels});
  const bool has_integers = std::ranges::any_of(optimised.nodes(), [&](const Node& node) {
    return centred_levels(optimised, node).has_value();
  });
  if (!has_integers) return optimised;
  int64_t unlimited = INT64_MAX;
  return with_changed_nodes(rewrite(optimised, fuse_epilogues_of_levels, unlimited),
                            fold_output_scale);
}

}  // namespace cuboid::passes
