// An attention's queries, keys and values come from one product.
#include <algorithm>

#include "base/limits.hpp"
#include "ir/op_traits.hpp"
#include "ir/quantised.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

// A linear layer that only one input of the attention reads, through views.
struct Projection {
  size_t input = 0;
  Node layer;
  std::vector<Node> views;  // the last comes first
};

bool adds_bias(const Rewriter& edit, const Node& layer) {
  const std::vector<Instruction>& code = layer.epilogue.expr.code;
  if (layer.epilogue.operands.size() != 1 || code.size() != 3) return false;
  const Tensor* bias = edit.constant(layer.epilogue.operands[0]);
  return code[2].op == ScalarOp::kAdd && code[2].arguments[0] != code[2].arguments[1] &&
         code[0].op == ScalarOp::kOperand && code[1].op == ScalarOp::kOperand && bias != nullptr &&
         bias->count() == bias->extents().back() &&
         bias->count() == edit.shape(layer.outputs[0]).back();
}

std::optional<Projection> projection_of(const Rewriter& edit, const Node& attention, size_t input) {
  Projection found{input};
  ValueId value = attention.inputs[input];
  while (edit.uses(value) == 1 && has_role(edit.graph().producer(value), kView)) {
    found.views.push_back(edit.graph().producer(value));
    value = found.views.back().inputs[0];
  }
  found.layer = edit.graph().producer(value);
  const auto* conv = found.layer.as<Conv>();
  if (conv == nullptr || edit.uses(value) != 1 || conv->groups != 1 || !is_pointwise(conv->window))
    return std::nullopt;
  const Tensor* weights = edit.constant(found.layer.inputs[1]);
  if (weights == nullptr || weights->type() != DType::kF32 || weights->count() == 0 ||
      convolved_levels(edit.graph(), found.layer) ||
      !(found.layer.epilogue.expr.empty() || adds_bias(edit, found.layer)))
    return std::nullopt;
  return found;
}

ValueId add_joined_layer(Rewriter& edit, const std::vector<Projection>& parts) {
  const Node& first = parts[0].layer;
  std::vector<ValueId> weights;
  Origin origin = first.origin;
  for (const Projection& part : parts) {
    weights.push_back(part.layer.inputs[1]);
    origin.merge(part.layer.origin);
  }
  const Tensor joined = edit.evaluate(Concat{0}, weights)[0];
  Extents row(joined.rank(), 1);
  row.back() = joined.extents()[0];
  Tensor biases(DType::kF32, row);
  auto* end = biases.mutable_data<float>();
  Epilogue epilogue;
  for (const Projection& part : parts) {
    const int64_t filters = edit.shape(part.layer.inputs[1])[0].value();
    if (!part.layer.epilogue.expr.empty()) {
      std::copy_n(edit.constant(part.layer.epilogue.operands[0])->data<float>(), filters, end);
      epilogue.expr = part.layer.epilogue.expr;
    }
    end += filters;
  }
  if (!epilogue.expr.empty()) epilogue.operands = {edit.add_constant(biases)};
  return edit.add(first.op, {first.inputs[0], edit.add_constant(joined)}, origin, epilogue);
}

Replacement join(Rewriter& edit, const Node& node, FoldBudget& budget) {
  // Where only two read the same rows, they are the keys and the values.
  const std::optional<Projection> keys = projection_of(edit, node, 1);
  if (!keys) return {};
  std::vector<Projection> parts;
  int64_t weights = 0;
  for (size_t input = 0; input < 3; ++input) {
    const std::optional<Projection> part = projection_of(edit, node, input);
    if (!part || part->layer.inputs[0] != keys->layer.inputs[0] ||
        part->layer.origin.precision != keys->layer.origin.precision)
      continue;
    parts.push_back(*part);
    weights += edit.constant(part->layer.inputs[1])->count();
  }
  if (parts.size() < 2 || !budget.allows(weights)) return {};  // layers may share their weights

  const ValueId all = add_joined_layer(edit, parts);
  budget.spend(edit.constant(edit.graph().producer(all).inputs[1])->bytes());
  Slice filters;
  for (const Dim& extent : edit.shape(all)) filters.ranges.push_back({0, extent});
  std::vector<ValueId> inputs = node.inputs;
  Slice::Range& range = filters.ranges.back();
  for (const Projection& part : parts) {
    range.count = edit.shape(part.layer.inputs[1])[0];
    ValueId& value = inputs[part.input] = edit.add(filters, {all}, part.layer.origin);
    for (auto view = part.views.rbegin(); view != part.views.rend(); ++view)
      value = edit.add(view->op, {value}, view->origin);
    range.start = range.start + range.count;
  }
  return {edit.add(node.op, inputs, node.origin)};
}

}  // namespace

Rule join_projections() {
  return [budget = FoldBudget()](Rewriter& edit, const Node& node) mutable {
    if (const auto* constant = node.as<Constant>()) budget.add_weight(constant->value.bytes());
    return node.as<Attention>() != nullptr ? join(edit, node, budget) : Replacement{};
  };
}

}  // namespace cuboid::passes
