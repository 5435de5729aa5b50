#include "cpu/dense/tile_steps.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/kernels/quantiser_form.hpp"

namespace cuboid::cpu {
namespace {

using enum ScalarOp;
using Kind = simd::TileStep::Kind;

// Each function appends the steps that lead from the sums to an instruction, if it is of its kind.
class Matcher {
 public:
  Matcher(const Expr& expr, std::span<const Operand> operands)
      : code_(expr.code), operands_(operands) {
    for (const Instruction& step : code_) {
      const auto arguments = std::span(step.arguments).first(arity(step.op));
      follows_sums_.push_back(
          (step.op == kOperand && step.integer == 0) ||
          std::ranges::any_of(arguments, [&](int index) { return follows_sums_[index]; }));
    }
  }

  std::optional<TileSteps> run() {
    const int last = static_cast<int>(code_.size()) - 1;
    if (last < 0) return result_;
    const std::optional<QuantiserForm> form = match_quantiser(code_, last);
    return (form ? add_quantiser(*form) : add(last)) ? std::optional(result_) : std::nullopt;
  }

 private:
  // These two give the operand's number, or 0.
  int by_filter(int index) const {
    if (code_[index].op != kOperand) return 0;
    const Operand& own = operands_[code_[index].integer];
    const int64_t filters = operands_[0].extents.back();
    return own.count() == filters && own.extents.back() == filters
               ? static_cast<int>(code_[index].integer)
               : 0;
  }
  int whole(int index) const {
    return code_[index].op == kOperand &&
                   operands_[code_[index].integer].extents == operands_[0].extents
               ? static_cast<int>(code_[index].integer)
               : 0;
  }

  bool append(const simd::TileStep& step, TileSteps::Reads reads = {}) {
    result_.steps.push_back(step);
    result_.reads.push_back(reads);
    return true;
  }

  bool add(int index) {
    const Instruction& step = code_[index];
    if (step.type != DType::kF32 || !follows_sums_[index]) return false;
    if (step.op == kOperand) return true;
    if (const std::optional<QuantiserForm> form = match_quantiser(code_, index))
      return add_quantiser(*form);
    if (step.op == kSelect) return add_leaky(step);
    if (arity(step.op) != 2) return false;
    const int side = follows_sums_[step.arguments[0]] ? 0 : 1;
    const int other = step.arguments[1 - side];
    return !follows_sums_[other] && add(step.arguments[side]) && add_binary(step.op, other);
  }

  bool add_binary(ScalarOp op, int other) {
    const bool is_constant = code_[other].op == kConstant && !std::isnan(code_[other].real);
    const auto constant = static_cast<float>(code_[other].real);
    if (op == kMax && is_constant)
      return append({.kind = Kind::kClamp, .a = constant, .b = HUGE_VALF});
    if (op == kMin && is_constant)
      return append({.kind = Kind::kClamp, .a = -HUGE_VALF, .b = constant});
    const bool is_affine = is_constant || by_filter(other) != 0;
    if (op == kMul && is_affine) return append({.a = constant}, {.scales = by_filter(other)});
    if (op != kAdd) return false;
    if (is_affine) {
      if (!ends_with(Kind::kAffine) || result_.steps.back().b != 0 ||
          result_.reads.back().shifts != 0)
        append({});
      result_.steps.back().b = constant;
      result_.reads.back().shifts = by_filter(other);
      return true;
    }
    if (whole(other) != 0) return append({.kind = Kind::kAddFloats}, {.residual = whole(other)});
    const std::optional<DequantiserForm> own = match_dequantiser(code_, other);
    return own && whole(own->levels) != 0 &&
           append({.kind = Kind::kAddLevels,
                   .a = own->zero_point,
                   .b = own->scale,
                   .is_signed = code_[own->levels].type == DType::kI8},
                  {.residual = whole(own->levels)});
  }

  bool add_leaky(const Instruction& select) {
    auto [condition, product, x] = select.arguments;
    const Instruction& test = code_[condition];
    const std::optional<float> slope = peel(code_, product, kMul);
    return slope && product == x && test.op == kLess && test.arguments[0] == x &&
           code_[test.arguments[1]].op == kConstant && code_[test.arguments[1]].real == 0 &&
           add(x) && append({.kind = Kind::kLeaky, .a = *slope});
  }

  bool add_quantiser(QuantiserForm form) {
    if (!add(form.argument)) return false;
    simd::Quantiser& quantiser = form.quantiser;
    // A ReLU only raises the lowest level.
    if (ends_with(Kind::kClamp) && result_.steps.back().a == 0 &&
        result_.steps.back().b == HUGE_VALF) {
      quantiser.lowest = std::clamp(quantiser.zero_point, quantiser.lowest, quantiser.highest);
      result_.steps.pop_back();
      result_.reads.pop_back();
    }
    return append({.kind = quantiser.dequantises ? Kind::kRequantise : Kind::kQuantise,
                   .quantiser = quantiser});
  }

  bool ends_with(Kind kind) const {
    return !result_.steps.empty() && result_.steps.back().kind == kind;
  }

  const std::vector<Instruction>& code_;
  std::span<const Operand> operands_;
  std::vector<bool> follows_sums_;
  TileSteps result_;
};

}  // namespace

void TileSteps::bind(std::span<const void* const> others) {
  const auto place = [&](int operand) { return operand > 0 ? others[operand - 1] : nullptr; };
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].scales = static_cast<const float*>(place(reads[i].scales));
    steps[i].shifts = static_cast<const float*>(place(reads[i].shifts));
    steps[i].residual = place(reads[i].residual);
  }
}

std::optional<TileSteps> match_tile_steps(const Expr& expr, std::span<const Operand> operands) {
  return Matcher(expr, operands).run();
}

}  // namespace cuboid::cpu
