#include "passes/requantising.hpp"

#include <algorithm>
#include <cmath>

#include "ir/quantised.hpp"
#include "ir/quantiser.hpp"
#include "passes/levels.hpp"
#include "passes/pipeline.hpp"

namespace cuboid::passes {
namespace {

// Divides a value of an epilogue by a positive scale, by changing only constants.
class ScaledEpilogue {
 public:
  ScaledEpilogue(Graph& graph, const Epilogue& given, double scale)
      : graph_(graph), given_(given), scale_(scale), expr_(given.expr) {}

  std::optional<int> divided(int at) {
    using enum ScalarOp;
    const Instruction step = expr_.code[at];
    if (step.type != DType::kF32 || --budget_ < 0) return std::nullopt;
    if (step.op == kConstant) return expr_.real(step.real / scale_, DType::kF32);
    if (step.op == kOperand) return divided_operand(static_cast<int>(step.integer));
    const int a = step.arguments[0];
    const int b = step.arguments[1];
    if (step.op == kMul) {
      const std::optional<int> factor = divided(b);
      return factor ? std::optional(expr_.apply(kMul, a, *factor)) : std::nullopt;
    }
    if (step.op != kAdd && step.op != kSub && step.op != kMax && step.op != kMin)
      return std::nullopt;
    const std::optional<int> first = divided(a);
    const std::optional<int> second = divided(b);
    return first && second ? std::optional(expr_.apply(step.op, *first, *second)) : std::nullopt;
  }

  // With `value` in place of the instruction `replaced`, and only the operands that it reads.
  Epilogue finish(int replaced, int value) {
    std::vector<int> moved;
    for (Instruction step : given_.expr.code) {
      for (int& argument : std::span(step.arguments).first(arity(step.op)))
        argument = moved[argument];
      moved.push_back(std::ssize(moved) == replaced ? value : static_cast<int>(expr_.code.size()));
      expr_.code.push_back(step);
    }
    std::vector<ValueId> all = given_.operands;
    for (Tensor& constant : constants_) all.push_back(graph_.add_constant(std::move(constant)));
    Epilogue result{expr_.simplified(moved.back())};
    for (Instruction& step : result.expr.code) {
      if (step.op != ScalarOp::kOperand || step.integer == 0) continue;
      result.operands.push_back(all[step.integer - 1]);
      step.integer = std::ssize(result.operands);
    }
    return result;
  }

 private:
  std::optional<int> divided_operand(int index) {
    const Tensor* constant = index == 0 ? nullptr : graph_.constant(given_.operands[index - 1]);
    if (constant == nullptr) return std::nullopt;
    Tensor result(DType::kF32, constant->extents());
    for (int64_t i = 0; i < result.count(); ++i) {
      result.set_real(i, constant->real(i) / scale_);
      if (!std::isfinite(result.real(i))) return std::nullopt;
    }
    constants_.push_back(std::move(result));
    return expr_.operand(static_cast<int>(given_.operands.size() + constants_.size()), DType::kF32);
  }

  Graph& graph_;
  const Epilogue& given_;
  double scale_;
  Expr expr_;
  std::vector<Tensor> constants_;
  int budget_ = 32;  // of instructions, which shared ones could otherwise multiply
};

// relu(sum * a + b) / s == relu(sum * (a / s) + b / s). Layers that differ only in s then have one
// expression, and so can share a launch.
void fold_output_scale(Graph& graph, Node& node) {
  const std::optional<QuantiserEnd> end = quantiser_end(node.epilogue.expr);
  if (!end || end->unscaled == end->unrounded || !convolved_levels(graph, node)) return;
  ScaledEpilogue scaled(graph, node.epilogue, end->scale);
  if (const std::optional<int> value = scaled.divided(end->unscaled))
    node.epilogue = scaled.finish(end->unrounded, *value);
}

// Not a Rule, since those are shown no node that has an epilogue.
Graph with_folded_scales(const Graph& graph) {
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
      fold_output_scale(target, node);
      ValueId next = target.add(node.op, node.inputs, node.origin, node.epilogue);
      for (const ValueId output : node.outputs) ids[output] = next++;
    }
    std::vector<ValueId> outputs = graph.outputs();
    renumber(outputs);
    return outputs;
  }));
}

}  // namespace

Graph optimise_with_levels(const Graph& graph, int64_t fewest_channels) {
  Graph optimised =
      optimise(with_early_quantising(graph), {.fewest_integer_channels = fewest_channels});
  const bool has_integers = std::ranges::any_of(optimised.nodes(), [&](const Node& node) {
    return centred_levels(optimised, node).has_value();
  });
  if (!has_integers) return optimised;
  int64_t unlimited = INT64_MAX;
  return with_folded_scales(rewrite(optimised, fuse_epilogues_of_levels, unlimited));
}

}  // namespace cuboid::passes
