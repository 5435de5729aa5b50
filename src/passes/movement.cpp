// Ops that only move elements: fewer of them, and none in the way of fusion.
#include <algorithm>

#include "ir/node_checks.hpp"
#include "ir/quantised.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

Replacement simplify_reshape(Rewriter& edit, const Node& node, const Reshape& op) {
  const ValueId x = node.inputs[0];
  if (edit.shape(x) != op.shape && !edit.producer<Reshape>(x)) return {};
  return {edit.reshape(x, op.shape, node.origin)};
}

Replacement simplify_transpose(Rewriter& edit, const Node& node, const Transpose& op) {
  const ValueId x = node.inputs[0];
  if (!is_identity(op.permutation) && !edit.producer<Transpose>(x)) return {};
  return {edit.transpose(x, op.permutation, node.origin)};
}

// Moves a slice that lies within one part of a Concat onto that part.
bool enter_concat(const Rewriter& edit, ValueId& x, Slice& op) {
  const auto concat = edit.producer<Concat>(x);
  if (!concat) return false;
  Slice::Range& range = op.ranges[concat->op.axis];
  if (range.step != 1) return false;
  const auto at_least = [](const Dim& a, const Dim& b) {
    return decide(a, Requirement::Relation::kAtLeast, b) == true;
  };
  Dim start = range.start;
  for (const ValueId part : concat->inputs) {
    const Dim& extent = edit.shape(part)[concat->op.axis];
    if (at_least(start, 0) && at_least(extent, start + range.count)) {
      range.start = std::move(start);
      x = part;
      return true;
    }
    start = start - extent;
  }
  return false;
}

Replacement simplify_slice(Rewriter& edit, const Node& node, Slice op) {
  ValueId x = node.inputs[0];
  while (enter_concat(edit, x, op)) {
  }
  const auto is_forward = [](const Slice::Range& range) {
    return range.start == 0 && (range.step == 1 || range.count == 1);
  };
  if (edit.shape(x) == edit.result_type(node).shape &&
      std::all_of(op.ranges.begin(), op.ranges.end(), is_forward)) {
    return {x};
  }
  if (x != node.inputs[0]) return {edit.add(op, {x}, node.origin)};

  const auto inner = edit.absorbable<Slice>(x, node.origin);
  if (!inner) return {};
  const auto is_huge = [](int64_t step) { return step > INT32_MAX || step < -INT32_MAX; };
  for (size_t axis = 0; axis < op.ranges.size(); ++axis) {
    const Slice::Range& first = inner->op.ranges[axis];
    Slice::Range& range = op.ranges[axis];
    if (is_huge(first.step) || is_huge(range.step) || range.count == 0) return {};
    range.start = first.start + (range.start * first.step);
    range.step *= first.step;
  }
  return {edit.add(op, inner->inputs, merged(inner->origin, node.origin))};
}

bool same_constants(const Rewriter& edit, ValueId a, ValueId b) {
  const Tensor* first = edit.constant(a);
  const Tensor* second = edit.constant(b);
  return first != nullptr && second != nullptr && first->bytes().chars() == second->bytes().chars();
}

Replacement simplify_pad(Rewriter& edit, const Node& node, Pad op) {
  const ValueId x = node.inputs[0];
  if (edit.shape(x) == edit.result_type(node).shape) return {x};

  const auto inner = edit.absorbable<Pad>(x, node.origin);
  if (!inner || op.mode != Pad::Mode::kConstant || inner->op.mode != op.mode) return {};
  if (!same_constants(edit, inner->inputs[1], node.inputs[1])) return {};
  for (size_t axis = 0; axis < op.before.size(); ++axis) {
    op.before[axis] = op.before[axis] + inner->op.before[axis];
    op.after[axis] = op.after[axis] + inner->op.after[axis];
  }
  return {edit.add(op, inner->inputs, merged(inner->origin, node.origin))};
}

Replacement simplify_concat(Rewriter& edit, const Node& node, const Concat& op) {
  std::vector<ValueId> parts = node.inputs;
  std::erase_if(parts, [&](ValueId part) { return edit.shape(part)[op.axis] == 0; });
  if (parts.size() == 1) return parts;
  if (parts.empty() || parts.size() == node.inputs.size()) return {};
  return {edit.add(op, parts, node.origin)};
}

// A dim that is 1 only by a requirement does not stretch, so such an Expand must stay.
bool only_stretches(const Shape& from, const Shape& to) {
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1 && to[axis] == 1) return false;
  }
  return true;
}

Dim count_after(const Shape& shape, size_t axis) {
  return element_count(Shape(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()));
}

// For an operand that spans the last axes, which the Reshape only regroups among themselves.
std::optional<Shape> tail_before_reshape(const Shape& operand, const Shape& after,
                                         const Shape& before) {
  const auto first =
      std::find_if(operand.begin(), operand.end(), [](const Dim& d) { return d != 1; });
  if (!std::equal(first, operand.end(), after.begin() + (first - operand.begin()))) return {};
  Shape result(before.size(), 1);
  for (size_t axis = before.size(); axis-- > 0;) {
    result[axis] = before[axis];
    if (element_count(result) == element_count(operand)) return result;
  }
  return std::nullopt;
}

// The shape in which an operand that broadcasts to `after` does the same to `before`.
std::optional<Shape> shape_before_reshape(const Shape& operand, const Shape& after,
                                          const Shape& before) {
  if (operand == after) return before;
  Shape result(before.size(), 1);
  size_t match = 0;
  for (size_t axis = 0; axis < operand.size(); ++axis) {
    if (operand[axis] == 1) continue;
    while (match < before.size() && (before[match] != after[axis] ||
                                     count_after(before, match) != count_after(after, axis))) {
      ++match;
    }
    if (match == before.size()) return tail_before_reshape(operand, after, before);
    result[match++] = operand[axis];
  }
  return result;
}

// Whether a Map would fuse into the producer of `value`'s source, but for the Reshape in between.
bool reshape_blocks_fusion(const Rewriter& edit, ValueId value, const Origin& map) {
  const Node& reshape = edit.graph().producer(value);
  if (reshape.as<Reshape>() == nullptr || edit.uses(value) != 1) return false;
  const ValueId source = reshape.inputs[0];
  const Node& producer = edit.graph().producer(source);
  return edit.can_absorb(source, map) &&
         (can_take_epilogue(edit.graph(), source) || producer.as<Map>() != nullptr ||
          producer.as<Norm>() != nullptr);
}

Replacement map_then_reshape(Rewriter& edit, const Node& node, const Shape& before) {
  const Shape& after = edit.result_type(node).shape;
  std::vector<Shape> shapes;
  for (const ValueId input : node.inputs) {
    const auto shape = shape_before_reshape(edit.shape(input), after, before);
    if (!shape || is_half(edit.element(input))) return {};
    shapes.push_back(*shape);
  }
  std::vector<ValueId> inputs;
  for (size_t i = 0; i < shapes.size(); ++i) {
    inputs.push_back(edit.reshape(node.inputs[i], shapes[i], node.origin));
  }
  return {edit.reshape(edit.add(node.op, inputs, node.origin), after, node.origin)};
}

}  // namespace

Replacement simplify_movement(Rewriter& edit, const Node& node) {
  if (const auto* op = node.as<Reshape>()) return simplify_reshape(edit, node, *op);
  if (const auto* op = node.as<Transpose>()) return simplify_transpose(edit, node, *op);
  if (const auto* op = node.as<Slice>()) return simplify_slice(edit, node, *op);
  if (const auto* op = node.as<Pad>()) return simplify_pad(edit, node, *op);
  if (const auto* op = node.as<Concat>()) return simplify_concat(edit, node, *op);
  if (const auto* op = node.as<Expand>();
      op != nullptr && edit.shape(node.inputs[0]) == op->shape) {
    return node.inputs;
  }
  return {};
}

// map(expand(x), y) == expand(map(x, y)), where the outer Expand is often idle.
Replacement broadcast_in_maps(Rewriter& edit, const Node& node) {
  if (node.as<Map>() == nullptr || is_half(edit.result_type(node).element)) return {};
  std::vector<ValueId> inputs = node.inputs;
  for (ValueId& input : inputs) {
    const auto expand = edit.producer<Expand>(input);
    if (expand && only_stretches(edit.shape(expand->inputs[0]), expand->op.shape)) {
      input = expand->inputs[0];
    }
  }
  if (inputs == node.inputs) return {};
  const ValueId result = edit.add(node.op, inputs, node.origin);
  const Shape& shape = edit.result_type(node).shape;
  return {edit.shape(result) == shape ? result : edit.add(Expand{shape}, {result}, node.origin)};
}

// Comes after sinking, which needs to see every Transpose as one.
Replacement reshape_unit_transposes(Rewriter& edit, const Node& node) {
  if (const auto* op = node.as<Reshape>()) return simplify_reshape(edit, node, *op);
  const auto* op = node.as<Transpose>();
  if (op == nullptr || !moves_only_unit_axes(edit.shape(node.inputs[0]), op->permutation))
    return {};
  return {edit.reshape(node.inputs[0], edit.result_type(node).shape, node.origin)};
}

// map(reshape(x), y) == reshape(map(x, reshape(y))).
Replacement move_maps_before_reshapes(Rewriter& edit, const Node& node) {
  if (const auto* op = node.as<Reshape>()) return simplify_reshape(edit, node, *op);
  const TensorType& result = edit.result_type(node);
  if (node.as<Map>() == nullptr || is_half(result.element) || centred_levels(edit.graph(), node))
    return {};
  for (const ValueId input : node.inputs) {
    if (edit.shape(input) != result.shape || !reshape_blocks_fusion(edit, input, node.origin))
      continue;
    return map_then_reshape(edit, node, edit.shape(edit.graph().producer(input).inputs[0]));
  }
  return {};
}

}  // namespace cuboid::passes
