#include "cuda/compile/codegen/gelu.hpp"

#include <cmath>
#include <numbers>

#include "base/text.hpp"
#include "cuda/compile/codegen/kernel_source.hpp"

namespace cuboid::cuda {
namespace {

using enum ScalarOp;

// For 1 + function(u), gives u.
std::optional<int> gate_argument(const Expr& expr, const Instruction& sum, ScalarOp function) {
  for (int side = 0; sum.op == kAdd && side < 2; ++side) {
    const Instruction& one = expr.code[sum.arguments[side]];
    const Instruction& other = expr.code[sum.arguments[1 - side]];
    if (one.op == kConstant && one.real == 1 && other.op == function) return other.arguments[0];
  }
  return std::nullopt;
}

struct Product {
  double number = 1;
  std::vector<int> others;

  Product(const Expr& expr, const Instruction& step, int index) { take(expr, step, index, 0); }

 private:
  void take(const Expr& expr, const Instruction& step, int index, int depth) {
    constexpr int kMostDepth = 3;
    const auto [left, right, unused] = step.arguments;
    if (step.op == kConstant) {
      number *= step.real;
    } else if (step.op == kMul && depth < kMostDepth) {
      take(expr, expr.code[left], left, depth + 1);
      take(expr, expr.code[right], right, depth + 1);
    } else if (step.op == kDiv && depth < kMostDepth && expr.code[right].op == kConstant) {
      take(expr, expr.code[left], left, depth + 1);
      number /= expr.code[right].real;
    } else {
      others.push_back(index);
    }
  }
};

}  // namespace

std::optional<std::string> fast_gelu_text(const Expr& expr, const Instruction& instruction) {
  if (instruction.type != DType::kF32) return std::nullopt;
  if (const std::optional<int> u = gate_argument(expr, instruction, kTanh))
    return text("2 * fast_sigmoid(2 * t{})", *u);
  if (instruction.op != kMul) return std::nullopt;
  const Product whole(expr, instruction, -1);
  for (size_t side = 0; whole.others.size() == 2 && side < 2; ++side) {
    const int x = whole.others[side];
    const std::optional<int> u = gate_argument(expr, expr.code[whole.others[1 - side]], kErf);
    if (!u) continue;
    const Product scaled(expr, expr.code[*u], *u);
    if (scaled.others == std::vector{x} && std::abs(scaled.number * std::numbers::sqrt2 - 1) < 1e-6)
      return text("{} * fast_gelu(t{})", real_literal(2 * whole.number, DType::kF32), x);
  }
  return std::nullopt;
}

}  // namespace cuboid::cuda
