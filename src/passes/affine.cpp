#include "passes/affine.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace cuboid::passes {
namespace {

// An instruction's value at one position on the axis: x * scale + shift.
struct Line {
  double scale = 0;
  double shift = 0;
};

// Whether the result depends on operand `x` through sums, and products with constants, alone.
bool is_affine_in(const Expr& expr, int64_t x) {
  std::vector<bool> varies;
  for (const Instruction& step : expr.code) {
    if (step.type != DType::kF32) return false;
    const bool first = arity(step.op) > 0 && varies[step.arguments[0]];
    const bool second = arity(step.op) > 1 && varies[step.arguments[1]];
    const bool is_linear = step.op == ScalarOp::kAdd || step.op == ScalarOp::kSub ||
                           step.op == ScalarOp::kNeg || arity(step.op) == 0 ||
                           (step.op == ScalarOp::kMul && !(first && second)) ||
                           (step.op == ScalarOp::kDiv && !second);
    if (!is_linear) return false;
    varies.push_back(first || second || (step.op == ScalarOp::kOperand && step.integer == x));
  }
  return varies.back();
}

Line combine(ScalarOp op, Line a, Line b) {
  switch (op) {
    case ScalarOp::kAdd:
      return {a.scale + b.scale, a.shift + b.shift};
    case ScalarOp::kSub:
      return {a.scale - b.scale, a.shift - b.shift};
    case ScalarOp::kMul:
      return {(a.scale * b.shift) + (a.shift * b.scale), a.shift * b.shift};
    case ScalarOp::kDiv:
      return {a.scale / b.shift, a.shift / b.shift};
    default:
      return {-a.scale, -a.shift};
  }
}

Line line_at(const Rewriter& edit, const Node& node, int64_t position) {
  std::vector<Line> lines;
  for (const Instruction& step : node.as<Map>()->expr.code) {
    if (step.op == ScalarOp::kConstant) {
      lines.push_back({0, step.real});
    } else if (step.op != ScalarOp::kOperand) {
      const int last = step.arguments[arity(step.op) - 1];
      lines.push_back(combine(step.op, lines[step.arguments[0]], lines[last]));
    } else if (const Tensor* tensor = edit.constant(node.inputs[step.integer])) {
      lines.push_back({0, tensor->real(tensor->count() == 1 ? 0 : position)});
    } else {
      lines.push_back({1, 0});
    }
  }
  return lines.back();
}

bool fits_float32(const Affine& affine) {
  const auto fits = [](double value) {
    return std::abs(value) <= std::numeric_limits<float>::max();
  };
  return std::all_of(affine.scale.begin(), affine.scale.end(), fits) &&
         std::all_of(affine.shift.begin(), affine.shift.end(), fits);
}

}  // namespace

bool Affine::scales() const {
  return std::count(scale.begin(), scale.end(), 1) != std::ssize(scale);
}
bool Affine::shifts() const {
  return std::count(shift.begin(), shift.end(), 0) != std::ssize(shift);
}

Affine Affine::spread(int new_axis, int64_t extent) const {
  Affine result{.x = x, .axis = new_axis, .origin = origin};
  const int64_t repeats = extent / std::ssize(scale);
  for (int64_t i = 0; i < extent; ++i) {
    result.scale.push_back(scale[i / repeats]);
    result.shift.push_back(shift[i / repeats]);
  }
  return result;
}

std::optional<Affine> as_affine(const Rewriter& edit, const Node& node) {
  const auto* map = node.as<Map>();
  if (map == nullptr || !node.epilogue.expr.empty()) return std::nullopt;
  const auto varies = [&](ValueId value) { return edit.constant(value) == nullptr; };
  const auto x = std::find_if(node.inputs.begin(), node.inputs.end(), varies);
  if (x == node.inputs.end() || std::any_of(x + 1, node.inputs.end(), varies)) return std::nullopt;
  if (!is_affine_in(map->expr, x - node.inputs.begin())) return std::nullopt;

  Affine affine{.x = *x, .origin = node.origin};
  const Shape& shape = edit.shape(*x);
  for (const ValueId input : node.inputs) {
    for (int axis = 0; axis < std::ssize(shape) && input != *x; ++axis) {
      const Dim& extent = edit.shape(input)[axis];
      if (extent == 1) continue;
      if (extent == 0 || extent != shape[axis] || affine.axis.value_or(axis) != axis) return {};
      affine.axis = axis;
    }
  }
  const int64_t positions = affine.axis ? shape[*affine.axis].value() : 1;
  for (int64_t position = 0; position < positions; ++position) {
    const Line line = line_at(edit, node, position);
    affine.scale.push_back(line.scale);
    affine.shift.push_back(line.shift);
  }
  if (!fits_float32(affine)) return std::nullopt;
  return affine;
}

std::optional<Affine> with_inner_affine(const Rewriter& edit, const Affine& outer) {
  if (!edit.can_absorb(outer.x, outer.origin)) return std::nullopt;
  std::optional<Affine> result = as_affine(edit, edit.graph().producer(outer.x));
  if (!result || (result->axis && outer.axis && result->axis != outer.axis)) return std::nullopt;
  if (outer.axis) result = result->spread(*outer.axis, std::ssize(outer.scale));
  for (size_t i = 0; i < result->scale.size(); ++i) {
    const size_t at = outer.axis ? i : 0;
    result->scale[i] *= outer.scale[at];
    result->shift[i] = (result->shift[i] * outer.scale[at]) + outer.shift[at];
  }
  result->origin.merge(outer.origin);
  if (!fits_float32(*result)) return std::nullopt;
  return result;
}

ValueId add_affine(Rewriter& edit, const Affine& affine) {
  if (!affine.scales() && !affine.shifts()) return affine.x;
  Expr expr;
  std::vector<ValueId> inputs = {affine.x};
  const auto argument = [&](const std::vector<double>& values) {
    if (values.size() == 1) return expr.real(values[0], DType::kF32);
    Extents extents(edit.shape(affine.x).size(), 1);
    extents[*affine.axis] = std::ssize(values);
    inputs.push_back(edit.add_constant(Tensor::of_reals(DType::kF32, extents, values)));
    return expr.operand(static_cast<int>(inputs.size()) - 1, DType::kF32);
  };
  int value = expr.operand(0, DType::kF32);
  if (affine.scales()) value = expr.apply(ScalarOp::kMul, value, argument(affine.scale));
  if (affine.shifts()) expr.apply(ScalarOp::kAdd, value, argument(affine.shift));
  return edit.add(Map{expr}, inputs, affine.origin);
}

}  // namespace cuboid::passes
