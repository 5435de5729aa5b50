#include "passes/score_expr.hpp"

#include <algorithm>
#include <cmath>

namespace cuboid::passes {
namespace {

using enum ScalarOp;

// Each term costs a kernel registers, and each instruction is run for every score.
constexpr size_t kMostTerms = 6;
constexpr size_t kMostInstructions = 48;
constexpr size_t kMostTriedInstructions = 512;
constexpr int kMostDepth = 12;
constexpr double kExactInFloat = 0x1p24;

bool is_index(DType type) { return type == DType::kI32 || type == DType::kI64; }
bool has_stand_in(DType type) {
  return type == DType::kF32 || type == DType::kBool || is_half(type) || is_index(type);
}
DType stand_in(DType type) { return type == DType::kBool ? type : DType::kF32; }

// Whether floats give what an op on small integers gives.
bool is_exact_in_floats(ScalarOp op) {
  return op == kAdd || op == kSub || op == kNeg || op == kAbs || op == kMin || op == kMax ||
         op == kSelect;
}

bool is_plain_number(const Instruction& step) {
  return step.op == kConstant && std::abs(step.real) > 1e-12 && std::abs(step.real) < 1e12;
}

// As the mask is that transformers exports for a model that masks nothing.
std::optional<double> only_value(const Tensor* tensor) {
  if (tensor == nullptr || tensor->count() == 0) return std::nullopt;
  for (int64_t i = 1; i < tensor->count(); ++i) {
    if (tensor->real(i) != tensor->real(0)) return std::nullopt;
  }
  return tensor->real(0);
}

Shape long_extents(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

// `own` stands for `result` with unit axes moved. Gives what then stands for `operand`.
Shape narrowed(Shape own, const Shape& result, const Shape& operand) {
  auto place = own.begin();
  for (size_t axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 1) continue;
    place = std::find_if(place, own.end(), [](const Dim& extent) { return extent != 1; });
    if (operand[axis] == 1) *place = 1;
    ++place;
  }
  return own;
}

}  // namespace

ScoreExpr::ScoreExpr(Rewriter& edit) : edit_(edit) {}

int ScoreExpr::bounded(int instruction, double bound) {
  bounds_.resize(expr_.code.size());
  bounds_[instruction] = std::max(bounds_[instruction], bound);
  return instruction;
}

int ScoreExpr::product(double scale) {
  const int raw = expr_.operand(0, DType::kF32);
  return bounded(scale == 1 ? raw : expr_.apply(kMul, raw, expr_.real(scale, DType::kF32)), 0);
}

// Masks are often filled twice, once where a condition holds and once where it does not.
int ScoreExpr::selected(int condition, int chosen, int otherwise) {
  if (expr_.code[condition].op == kConstant)
    return expr_.code[condition].integer != 0 ? chosen : otherwise;
  if (expr_.code[condition].op == kNot)
    return selected(expr_.code[condition].arguments[0], otherwise, chosen);
  const auto branch = [&](int index, int side) {
    const Instruction& inner = expr_.code[index];
    const bool repeats =
        inner.op == kSelect && expr_.code[inner.arguments[0]] == expr_.code[condition];
    return repeats ? inner.arguments[side] : index;
  };
  return expr_.apply(kSelect, condition, branch(chosen, 1), branch(otherwise, 2));
}

bool ScoreExpr::is_zero(int instruction) const {
  return expr_.code[instruction].op == kConstant && expr_.code[instruction].real == 0;
}

bool ScoreExpr::is_finite_term(int instruction) const {
  const Instruction& step = expr_.code[instruction];
  if (step.op != kOperand || step.integer == 0) return false;
  const Tensor* values = edit_.constant(terms_[step.integer - 1].value);
  for (int64_t i = 0; values != nullptr && i < values->count(); ++i) {
    if (!std::isfinite(values->real(i))) return false;
  }
  return values != nullptr;
}

// a - b == 0 is a == b, and x + (c ? 0 : y) is c ? x : x + y. Each saves every score a step.
int ScoreExpr::applied(ScalarOp op, const std::array<int, 3>& arguments) {
  const auto [first, second, third] = arguments;
  if (op == kSelect) return selected(first, second, third);
  const std::array<int, 3> left = expr_.code[first].arguments;
  if (op == kEqual && expr_.code[first].op == kSub && is_zero(second) && is_finite_term(left[0]) &&
      is_finite_term(left[1]))
    return expr_.apply(kEqual, left[0], left[1]);
  if (op == kAdd && (is_zero(first) || is_zero(second))) return is_zero(first) ? second : first;
  if (op == kAdd && expr_.code[second].op == kSelect) {
    const auto [condition, chosen, otherwise] = expr_.code[second].arguments;
    if (is_zero(chosen))
      return expr_.apply(kSelect, condition, first, expr_.apply(kAdd, first, otherwise));
  }
  return expr_.apply(op, first, second, third);
}

std::optional<int> ScoreExpr::apply(const Expr& map, const std::vector<int>& operands) {
  if (expr_.code.size() + map.code.size() > kMostTriedInstructions) return std::nullopt;
  std::vector<int> made;
  for (const Instruction& step : map.code) {
    if (!has_stand_in(step.type)) return std::nullopt;
    std::array<int, 3> arguments = {-1, -1, -1};
    double bound = 0;
    for (int i = 0; i < arity(step.op); ++i) {
      arguments[i] = made[step.arguments[i]];
      bound += bounds_[arguments[i]];
    }
    int next = 0;
    if (step.op == kOperand) {
      next = operands[step.integer];
    } else if (step.op == kConstant) {
      const double value = is_float(step.type) ? step.real : static_cast<double>(step.integer);
      next = expr_.real(value, stand_in(step.type));
      bound = std::abs(value);
    } else if (step.op == kCast) {
      if (is_index(step.type) && is_float(map.code[step.arguments[0]].type)) return std::nullopt;
      next = expr_.cast(arguments[0], stand_in(step.type));
      bound = std::max(bound, 1.0);
    } else if (is_index(step.type) && !is_exact_in_floats(step.op)) {
      return std::nullopt;
    } else if (step.op == kDiv && is_plain_number(expr_.code[arguments[1]])) {
      const int reciprocal = expr_.real(1 / expr_.code[arguments[1]].real, DType::kF32);
      next = expr_.apply(kMul, arguments[0], reciprocal);
    } else {
      next = applied(step.op, arguments);
    }
    // One instruction for each value lets selected() see what repeats.
    const auto code = std::span(expr_.code).first(next);
    const auto first = static_cast<int>(std::ranges::find(code, expr_.code[next]) - code.begin());
    made.push_back(bounded(first, is_index(step.type) ? bound : 0));
    if (bounds_[first] > kExactInFloat) return std::nullopt;
  }
  return made.back();
}

std::optional<int> ScoreExpr::stored(const Stacked& term) {
  const DType type = edit_.element(term.value);
  double bound = 0;
  if (const Tensor* indices = is_index(type) ? edit_.constant(term.value) : nullptr) {
    for (int64_t i = 0; i < indices->count(); ++i)
      bound = std::max(bound, std::abs(indices->real(i)));
  } else if (type != stand_in(type)) {
    return std::nullopt;
  }
  if (const std::optional<double> value = only_value(edit_.constant(term.value)))
    return bounded(expr_.real(*value, stand_in(type)), bound);
  const auto is_same = [&](const Stacked& other) {
    return other.value == term.value && other.own == term.own && other.batch == term.batch;
  };
  const auto index = std::ranges::find_if(terms_, is_same) - terms_.begin();
  if (index == std::ssize(terms_)) terms_.push_back(term);
  return bounded(expr_.operand(static_cast<int>(index) + 1, stand_in(type)), bound);
}

std::optional<int> ScoreExpr::computed(const Stacked& term, int depth) {
  if (term.own.back() == 1 || term.own.end()[-2] == 1) return stored(term);
  const Node& node = edit_.graph().producer(term.value);
  const Shape& shape = edit_.shape(term.value);
  if (depth == kMostDepth || expr_.code.size() > kMostTriedInstructions) return std::nullopt;
  if (node.as<Reshape>() != nullptr) {
    if (long_extents(shape) != long_extents(edit_.shape(node.inputs[0]))) return std::nullopt;
    return computed({node.inputs[0], term.own, term.batch}, depth + 1);
  }
  if (node.as<Map>() == nullptr && node.as<Expand>() == nullptr) return std::nullopt;
  std::vector<int> operands;
  for (const ValueId input : node.inputs) {
    const Shape own = narrowed(term.own, shape, edit_.shape(input));
    if (long_extents(own) != long_extents(edit_.shape(input))) return std::nullopt;
    const std::optional<int> operand = computed({input, own, term.batch}, depth + 1);
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  return node.as<Map>() != nullptr ? apply(node.as<Map>()->expr, operands) : operands[0];
}

std::optional<int> ScoreExpr::term(ValueId value, const Shape& batch) {
  const Stacked whole{value, edit_.shape(value), batch};
  const std::optional<int> inlined = computed(whole, 0);
  return inlined ? inlined : stored(whole);
}

std::optional<ScoreExpr::Finished> ScoreExpr::finish(int result) const {
  Finished finished{expr_.simplified(result)};
  for (Instruction& step : finished.expr.code) {
    if (step.op != kOperand || step.integer == 0) continue;
    finished.terms.push_back(terms_[step.integer - 1]);
    step.integer = std::ssize(finished.terms);
  }
  if (finished.terms.size() > kMostTerms || finished.expr.code.size() > kMostInstructions)
    return std::nullopt;
  return finished;
}

}  // namespace cuboid::passes
