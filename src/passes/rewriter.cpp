#include "passes/rewriter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::passes {
namespace {

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const ValueId value : node.reads()) ++uses[value];
  }
  for (const ValueId output : graph.outputs()) ++uses[output];
  return uses;
}

Replacement ask(const Rule& rule, Rewriter& edit, const Node& node) {
  try {
    return rule(edit, node);
  } catch (const Error& error) {
    fail(error.kind(), "node \"{}\" ({}): {}", node.origin.to_text(), name_of(node.op),
         error.what());
  }
}

// A replacement may spell a dim in another way, which a requirement makes equal.
ValueId restated(Rewriter& edit, ValueId value, const TensorType& type, const Origin& origin) {
  expect(edit.element(value) == type.element && edit.shape(value).size() == type.shape.size(),
         "a replacement keeps the element type and the rank");
  return edit.reshape(value, type.shape, origin);
}

}  // namespace

Rewriter::Rewriter(const Graph& source, Graph& target)
    : source_(source), target_(target), source_uses_(count_uses(source)) {}

bool Rewriter::can_absorb(ValueId value, const Origin& reader) const {
  return uses(value) == 1 && target_.producer(value).origin.precision == reader.precision;
}

ValueId Rewriter::add(Op op, std::vector<ValueId> inputs, Origin origin, Epilogue epilogue) {
  const ValueId first =
      target_.add(std::move(op), std::move(inputs), std::move(origin), std::move(epilogue));
  for (const ValueId value : target_.producer(first).reads()) add_uses(value, 1);
  return first;
}

std::vector<ValueId> Rewriter::add_several(
    const std::function<std::optional<ValueId>(Graph&)>& build) {
  const size_t first = target_.nodes().size();
  const std::optional<ValueId> result = build(target_);
  for (const Node& node : std::span(target_.nodes()).subspan(first)) {
    for (const ValueId value : node.reads()) add_uses(value, 1);
  }
  return result ? std::vector{*result} : std::vector<ValueId>{};
}

std::vector<Tensor> Rewriter::evaluate(Op op, const std::vector<ValueId>& inputs) {
  Graph scratch;
  std::vector<Tensor> operands;
  std::vector<ValueId> values;
  for (const ValueId input : inputs) {
    operands.push_back(*constant(input));
    values.push_back(scratch.add_constant(operands.back()));
  }
  const ValueId result = scratch.add(std::move(op), std::move(values));
  return reference::evaluate_node(scratch, scratch.producer(result), operands);
}

ValueId Rewriter::reshape(ValueId value, Shape shape, const Origin& origin) {
  if (this->shape(value) == shape) return value;
  if (const auto inner = producer<Reshape>(value)) value = inner->inputs[0];
  if (this->shape(value) == shape) return value;
  if (const Tensor* tensor = constant(value); tensor != nullptr && is_static(shape)) {
    return add_constant(tensor->reshaped(cuboid::evaluate(shape, {})));
  }
  return add(Reshape{std::move(shape)}, {value}, origin);
}

ValueId Rewriter::transpose(ValueId value, Permutation permutation, const Origin& origin) {
  if (is_identity(permutation)) return value;
  if (const auto inner = producer<Transpose>(value)) {
    value = inner->inputs[0];
    permutation = gathered(inner->op.permutation, permutation);
  }
  if (is_identity(permutation)) return value;
  if (constant(value) == nullptr) return add(Transpose{std::move(permutation)}, {value}, origin);
  if (moves_only_unit_axes(shape(value), permutation)) {
    return reshape(value, gathered(shape(value), permutation));
  }
  const Tensor& source = *constant(value);
  const std::tuple key(source.bytes().data(), source.type(), source.extents(), permutation);
  if (!transposed_.contains(key))
    transposed_.emplace(key, evaluate(Transpose{std::move(permutation)}, {value})[0]);
  return add_constant(transposed_.at(key));
}

void Rewriter::add_uses(ValueId value, int count) {
  uses_.resize(target_.value_count());
  uses_[value] += count;
}

void Rewriter::release(ValueId value) {
  std::vector<ValueId> pending = {value};
  while (!pending.empty()) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (--uses_[next] != 0) continue;
    const Node& node = target_.producer(next);
    const auto is_read = [&](ValueId output) { return uses(output) > 0; };
    if (std::any_of(node.outputs.begin(), node.outputs.end(), is_read)) continue;
    for (const ValueId read : node.reads()) pending.push_back(read);
  }
}

Graph rewrite(const Graph& graph, const Rule& rule, int64_t& allowance) {
  const int64_t allowance_before = allowance;
  Graph result = graph.rebuilt([&](Graph& target) {
    Rewriter edit(graph, target);
    std::vector<ValueId> new_id(graph.value_count());
    const auto stand_in = [&](ValueId old_value, ValueId new_value) {
      new_id[old_value] = new_value;
      edit.add_uses(new_value, edit.source_uses(old_value));
    };
    for (size_t i = 0; i < graph.inputs().size(); ++i)
      stand_in(graph.inputs()[i], target.inputs()[i]);

    for (Node node : graph.nodes()) {
      if (node.as<Input>() != nullptr) continue;
      for (ValueId& value : node.inputs) value = new_id[value];
      for (ValueId& value : node.epilogue.operands) value = new_id[value];
      const std::vector<ValueId> reads = node.reads();

      const bool asks = allowance > 0 && node.epilogue.expr.empty();
      const Replacement replacement = asks ? ask(rule, edit, node) : Replacement{};
      if (replacement.empty()) {
        ValueId next = edit.add(std::move(node.op), std::move(node.inputs), std::move(node.origin),
                                std::move(node.epilogue));
        for (const ValueId output : node.outputs) stand_in(output, next++);
      } else {
        --allowance;
        for (size_t i = 0; i < node.outputs.size(); ++i) {
          const ValueId output = node.outputs[i];
          stand_in(output, restated(edit, replacement.at(i), graph.type(output), node.origin));
        }
      }
      for (const ValueId value : reads) edit.release(value);
    }

    std::vector<ValueId> outputs;
    for (const ValueId output : graph.outputs()) outputs.push_back(new_id[output]);
    return outputs;
  });
  if (allowance == allowance_before) return result;
  return without_dead_nodes(result);
}

Origin merged(Origin first, const Origin& second) {
  first.merge(second);
  return first;
}

}  // namespace cuboid::passes
