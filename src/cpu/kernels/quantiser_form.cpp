#include "cpu/kernels/quantiser_form.hpp"

#include <cmath>

namespace cuboid::cpu {

using enum ScalarOp;

std::optional<float> peel(std::span<const Instruction> code, int& index, ScalarOp op) {
  const Instruction& step = code[index];
  if (step.op != op || step.type != DType::kF32 || code[step.arguments[1]].op != kConstant)
    return std::nullopt;
  index = step.arguments[0];
  return static_cast<float>(code[step.arguments[1]].real);
}

std::optional<DequantiserForm> match_dequantiser(std::span<const Instruction> code, int index) {
  const std::optional<float> scale = peel(code, index, kMul);
  const std::optional<float> zero_point = peel(code, index, kSub);
  if (!scale || !zero_point || code[index].op != kCast) return std::nullopt;
  const int levels = code[index].arguments[0];
  if (code[levels].type != DType::kI8 && code[levels].type != DType::kU8) return std::nullopt;
  return DequantiserForm{levels, *zero_point, *scale};
}

std::optional<QuantiserForm> match_quantiser(std::span<const Instruction> code, int index) {
  if (const std::optional<DequantiserForm> last = match_dequantiser(code, index)) {
    std::optional<QuantiserForm> form = match_quantiser(code, last->levels);
    if (!form || form->quantiser.scale != last->scale ||
        form->quantiser.zero_point != last->zero_point)
      return std::nullopt;
    form->quantiser.dequantises = true;
    return form;
  }
  const DType type = code[index].type;
  if (code[index].op != kCast || (type != DType::kI8 && type != DType::kU8)) return std::nullopt;
  index = code[index].arguments[0];
  const std::optional<float> highest = peel(code, index, kMin);
  const std::optional<float> lowest = peel(code, index, kMax);
  const std::optional<float> zero_point = peel(code, index, kAdd);
  if (!highest || !lowest || !zero_point || code[index].op != kRound) return std::nullopt;
  index = code[index].arguments[0];
  const std::optional<float> scale = peel(code, index, kDiv);
  const float first = type == DType::kI8 ? INT8_MIN : 0;
  const auto is_level = [&](float x) {
    return x >= first && x <= first + UINT8_MAX && x == std::trunc(x);
  };
  // Within these, neither the range's ends nor the reciprocal leave the normal floats.
  if (!scale || !(*scale > 1e-25F && *scale < 1e25F) || !is_level(*lowest) || !is_level(*highest) ||
      !is_level(*zero_point) || *lowest > *highest)
    return std::nullopt;
  return QuantiserForm{index, {*scale, *zero_point, *lowest, *highest}};
}

}  // namespace cuboid::cpu
