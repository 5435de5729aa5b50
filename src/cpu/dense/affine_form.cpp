#include "cpu/dense/affine_form.hpp"

#include <algorithm>
#include <utility>

namespace cuboid::cpu {
namespace {

using enum ScalarOp;
using Activation = simd::Affine::Activation;

class Matcher {
 public:
  Matcher(const Expr& expr, std::span<const Operand> operands)
      : code_(expr.code), operands_(operands) {}

  std::optional<AffineForm> run() {
    const auto is_other_type = [](const Operand& operand) { return operand.type != DType::kF32; };
    if (std::ranges::any_of(operands_, is_other_type)) return std::nullopt;
    for (const Operand& operand : operands_)
      form_.item_strides.push_back(operand.extents[0] > 1 ? operand.extents.back() : 0);
    if (code_.empty()) return form_;
    return add_terms(before_activation(static_cast<int>(code_.size()) - 1)) && has_x_
               ? std::optional(form_)
               : std::nullopt;
  }

 private:
  bool is_zero(int index) const { return code_[index].op == kConstant && code_[index].real == 0; }
  bool is_x(int index) const { return code_[index].op == kOperand && code_[index].integer == 0; }
  int operand(int index) const { return static_cast<int>(code_[index].integer); }

  bool is_by_channel(int index) const {
    if (code_[index].op != kOperand || is_x(index)) return false;
    const Operand& own = operands_[operand(index)];
    return own.extents.back() == operands_[0].extents.back() &&
           own.count() == own.extents[0] * own.extents.back();
  }

  int before_activation(int index) {
    const auto [a, b, c] = code_[index].arguments;
    if (code_[index].op == kMax && (is_zero(a) || is_zero(b))) {
      form_.activation = Activation::kRelu;
      return is_zero(b) ? a : b;
    }
    if (code_[index].op != kSelect || code_[a].op != kLess || code_[a].arguments[0] != c ||
        !is_zero(code_[a].arguments[1]) || code_[b].op != kMul || code_[b].arguments[0] != c ||
        code_[code_[b].arguments[1]].op != kConstant) {
      return index;
    }
    form_.activation = Activation::kLeaky;
    form_.slope = static_cast<float>(code_[code_[b].arguments[1]].real);
    return c;
  }

  bool add_terms(int index) {
    const Instruction& step = code_[index];
    const auto [a, b, unused] = step.arguments;
    if (step.type != DType::kF32) return false;
    if (step.op == kAdd) return add_terms(a) && add_terms(b);
    if (step.op == kMul && (is_x(a) || is_x(b)) && is_by_channel(is_x(a) ? b : a)) {
      form_.scale = operand(is_x(a) ? b : a);
      return !std::exchange(has_x_, true);
    }
    if (is_x(index)) return !std::exchange(has_x_, true);
    if (is_by_channel(index)) {
      form_.shifts.push_back(operand(index));
      return form_.shifts.size() <= 2;
    }
    return step.op == kOperand && operands_[operand(index)].extents == operands_[0].extents &&
           !std::exchange(form_.residual, operand(index));
  }

  const std::vector<Instruction>& code_;
  std::span<const Operand> operands_;
  AffineForm form_;
  bool has_x_ = false;
};

}  // namespace

simd::Affine AffineForm::at_item(std::span<const void* const> others, int64_t item) const {
  const auto values = [&](int operand) { return static_cast<const float*>(others[operand - 1]); };
  simd::Affine affine{.activation = activation, .slope = slope};
  if (scale) affine.scale = values(*scale) + (item * item_strides[*scale]);
  for (size_t i = 0; i < shifts.size(); ++i)
    affine.shifts[i] = values(shifts[i]) + (item * item_strides[shifts[i]]);
  if (residual) affine.residual = values(*residual);
  return affine;
}

bool AffineForm::varies_by_item() const {
  return (scale && item_strides[*scale] != 0) ||
         std::ranges::any_of(shifts, [&](int shift) { return item_strides[shift] != 0; });
}

std::optional<AffineForm> match_affine(const Expr& expr, std::span<const Operand> operands) {
  return Matcher(expr, operands).run();
}

AffineStart affine_start(const Expr& expr, std::span<const Operand> operands) {
  const int last = static_cast<int>(expr.code.size()) - 1;
  for (int cut = last; cut >= 0; --cut) {
    const std::optional<AffineForm> form = match_affine(expr.simplified(cut), operands);
    if (!form || form->residual) continue;
    if (cut == last) return {*form, {}};
    constexpr int kMark = -1;
    Expr rest = expr;
    rest.code[cut] = {.op = kOperand, .type = DType::kF32, .integer = kMark};
    rest = rest.simplified(last);
    bool reads_x = false;
    for (Instruction& step : rest.code) {
      if (step.op != kOperand) continue;
      reads_x |= step.integer == 0;
      step.integer = std::max<int64_t>(step.integer, 0);
    }
    if (!reads_x) return {*form, rest};
  }
  return {{}, expr};
}

}  // namespace cuboid::cpu
