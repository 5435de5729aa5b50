#include "cpu/kernels/gelu_form.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace cuboid::cpu {
namespace {

using enum ScalarOp;

// The other argument of an instruction of kind `op`, one of whose arguments is `number`.
std::optional<int> beside(std::span<const Instruction> code, int index, ScalarOp op,
                          double number) {
  const Instruction& step = code[index];
  for (const int side : {1, 0}) {
    const Instruction& own = code[step.arguments[side]];
    if (step.op == op && step.type == DType::kF32 && (side == 1 || op != kDiv) &&
        own.op == kConstant && std::abs(own.real - number) <= 1e-7 * number)
      return step.arguments[1 - side];
  }
  return std::nullopt;
}

// The x of erf(x / sqrt(2)) + 1.
std::optional<int> gate_argument(std::span<const Instruction> code, int index) {
  const std::optional<int> erf = beside(code, index, kAdd, 1);
  if (!erf || code[*erf].op != kErf) return std::nullopt;
  const int scaled = code[*erf].arguments[0];
  const std::optional<int> divided = beside(code, scaled, kDiv, std::numbers::sqrt2);
  return divided ? divided : beside(code, scaled, kMul, 1 / std::numbers::sqrt2);
}

}  // namespace

std::optional<int> gelu_argument(std::span<const Instruction> code, int index) {
  const Instruction& outer = code[index];
  for (const int side : {0, 1}) {
    const Instruction& inner = code[outer.arguments[side]];
    if (outer.op != kMul || inner.op != kMul) continue;
    std::array factors = {inner.arguments[0], inner.arguments[1], outer.arguments[1 - side]};
    std::ranges::sort(factors);
    do {
      const Instruction& half = code[factors[0]];
      if (half.op == kConstant && half.real == 0.5 && gate_argument(code, factors[1]) == factors[2])
        return factors[2];
    } while (std::next_permutation(factors.begin(), factors.end()));
  }
  return std::nullopt;
}

}  // namespace cuboid::cpu
