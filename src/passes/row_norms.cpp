// Layer norms, RMS norms and unit vectors, along the last axis, become one op of one pass.
#include <cmath>

#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

using enum ScalarOp;

// A kernel holds a row in registers. Longer rows are few, and are better shared out.
constexpr int64_t kLongestRow = 4096;
// No spelling comes near this, which bounds the work for each node.
constexpr int kMostVisits = 64;

bool has_short_rows(const Rewriter& edit, ValueId x) {
  const Shape& shape = edit.shape(x);
  return edit.element(x) == DType::kF32 && !shape.empty() && shape.back().is_constant() &&
         shape.back().value() > 1 && shape.back().value() <= kLongestRow;
}

// What a value is, in terms of x and of divisor = max(sqrt(mean of x squared + epsilon), least).
struct Form {
  enum class Kind : uint8_t { kNumber, kX, kSizeOfX, kSquare, kPowerOfDivisor, kNormed };
  Kind kind = Kind::kNumber;
  double factor = 1;
  int power = 0;
  RowNorm norm = {.centred = false};
  Origin origin;
};
using Kind = Form::Kind;
using Worked = std::optional<Form>;

Worked scaled(Form form, double factor) {
  if (form.kind != Kind::kPowerOfDivisor || !(factor > 0)) return std::nullopt;
  form.factor *= factor;
  return form;
}

Worked raised(Form form, double exponent) {
  const double power = form.power * exponent;
  if (form.kind != Kind::kPowerOfDivisor || std::abs(power) != 1) return std::nullopt;
  form.power = static_cast<int>(power);
  form.factor = std::pow(form.factor, exponent);
  return form;
}

Worked product(const Form& a, const Form& b) {
  if (b.kind == Kind::kNumber) return scaled(a, b.factor);
  if (a.kind == b.kind && (a.kind == Kind::kX || a.kind == Kind::kSizeOfX))
    return Form{.kind = Kind::kSquare};
  if (a.kind != Kind::kX || b.kind != Kind::kPowerOfDivisor || b.power != -1) return std::nullopt;
  Form normed = b;
  normed.kind = Kind::kNormed;
  return normed;
}

// Of a power of the divisor and a number that keeps it from 0.
Worked guarded(ScalarOp op, Form form, const Form& number) {
  if (form.kind != Kind::kPowerOfDivisor || number.kind != Kind::kNumber || form.power < 0 ||
      !(number.factor >= 0) || form.norm.least_divisor != 0)
    return std::nullopt;
  const double amount = number.factor / form.factor;
  if (op == kMax) {
    form.norm.least_divisor = form.power == 2 ? std::sqrt(amount) : amount;
  } else if (form.power == 2) {
    form.norm.epsilon += amount;
  } else {
    return std::nullopt;
  }
  return form;
}

Worked apply(ScalarOp op, const Form& a, const Form& b) {
  const auto either = [](const Worked& first, const Worked& second) {
    return first ? first : second;
  };
  switch (op) {
    case kAbs:
      return a.kind == Kind::kX ? Worked({.kind = Kind::kSizeOfX}) : std::nullopt;
    case kMul:
      return either(product(a, b), product(b, a));
    case kDiv: {
      if (b.kind == Kind::kNumber) return scaled(a, 1 / b.factor);
      const Worked inverse = raised(b, -1);
      return inverse ? apply(kMul, a, *inverse) : std::nullopt;
    }
    case kSqrt:
      return raised(a, 0.5);
    case kPow:
      return b.kind == Kind::kNumber ? raised(a, b.factor) : std::nullopt;
    case kAdd:
    case kMax:
      return either(guarded(op, a, b), guarded(op, b, a));
    default:
      return std::nullopt;
  }
}

// Works values out in terms of one x.
class Algebra {
 public:
  Algebra(const Rewriter& edit, ValueId x) : edit_(edit), x_(x) {}

  std::vector<Worked> steps_of(const Node& map) {
    std::vector<Worked> steps;
    for (const Instruction& step : map.as<Map>()->expr.code) {
      Worked& next = steps.emplace_back();
      if (step.type != DType::kF32) continue;
      if (step.op == kOperand) {
        next = of(map.inputs[step.integer]);
      } else if (step.op == kConstant) {
        next = Form{.factor = step.real};
      } else if (arity(step.op) <= 2) {
        const Worked& a = steps[step.arguments[0]];
        const Worked& b = steps[step.arguments[arity(step.op) - 1]];
        if (a && b) next = apply(step.op, *a, *b);
      }
    }
    return steps;
  }

 private:
  Worked of(ValueId value) {
    if (value == x_) return Form{.kind = Kind::kX};
    if (value < x_ || ++visits_ > kMostVisits) return std::nullopt;
    const Node& node = edit_.graph().producer(value);
    Worked form;
    if (node.as<Map>() != nullptr) {
      form = steps_of(node).back();
    } else if (const auto* reduce = node.as<Reduce>()) {
      form = mean_square(*reduce, node.inputs[0]);
    }
    if (form) form->origin.merge({node.origin.names});
    return form;
  }

  Worked mean_square(const Reduce& op, ValueId input) {
    const Shape& shape = edit_.shape(x_);
    const bool is_sum = op.kind == Reduce::Kind::kSum;
    if ((!is_sum && op.kind != Reduce::Kind::kMean) || edit_.shape(input) != shape ||
        op.axes != std::vector{static_cast<int>(shape.size()) - 1})
      return std::nullopt;
    Worked form = of(input);
    if (!form || form->kind != Kind::kSquare) return std::nullopt;
    form->kind = Kind::kPowerOfDivisor;
    form->power = 2;
    form->factor = is_sum ? static_cast<double>(shape.back().value()) : 1;
    return form;
  }

  const Rewriter& edit_;
  ValueId x_;
  int visits_ = 0;
};

// `map` with one instruction replaced by the norm times its factor.
ValueId add_with_norm(Rewriter& edit, const Node& map, int replaced, ValueId x, const Form& form) {
  const Expr& given = map.as<Map>()->expr;
  std::vector<ValueId> inputs = map.inputs;
  inputs.push_back(edit.add(form.norm, {x}, merged(map.origin, form.origin)));
  Expr expr;
  std::vector<int> made;
  for (Instruction step : given.code) {
    for (int i = 0; i < arity(step.op); ++i) step.arguments[i] = made[step.arguments[i]];
    if (std::ssize(made) == replaced) {
      const int normed = expr.operand(static_cast<int>(map.inputs.size()), DType::kF32);
      if (form.factor != 1) expr.apply(kMul, normed, expr.real(form.factor, DType::kF32));
    } else {
      expr.code.push_back(step);
    }
    made.push_back(static_cast<int>(expr.code.size()) - 1);
  }
  return edit.add(Map{expr}, inputs, map.origin);
}

}  // namespace

Replacement recognise_row_norms(Rewriter& edit, const Node& node) {
  if (const auto* norm = node.as<Norm>()) {
    const int last = edit.result_type(node).rank() - 1;
    if (norm->axes != std::vector{last} || norm->group_size != 1 ||
        !has_short_rows(edit, node.inputs[0]))
      return {};
    return {edit.add(RowNorm{.epsilon = norm->epsilon}, node.inputs, node.origin)};
  }
  if (node.as<Map>() == nullptr || node.inputs.size() < 2 || node.inputs.size() > 4) return {};
  for (const ValueId x : node.inputs) {
    if (edit.shape(x) != edit.result_type(node).shape || !has_short_rows(edit, x)) continue;
    const std::vector<Worked> steps = Algebra(edit, x).steps_of(node);
    for (int i = 0; i < std::ssize(steps); ++i) {
      const Worked& form = steps[i];
      if (form && form->kind == Kind::kNormed && node.as<Map>()->expr.code[i].op != kOperand &&
          std::isnormal(static_cast<float>(form->factor)) &&
          std::isfinite(static_cast<float>(form->norm.epsilon + form->norm.least_divisor)))
        return {add_with_norm(edit, node, i, x, *form)};
    }
  }
  return {};
}

}  // namespace cuboid::passes
