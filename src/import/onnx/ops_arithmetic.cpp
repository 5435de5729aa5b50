#include <array>
#include <limits>
#include <utility>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/stretching.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp Op>
void import_unary(Call& call) {
  call.set_result(unary(Op, call.input(0)));
}

// Erf takes integers too.
void import_erf(Call& call) {
  call.set_result(map(call.input(0), [](Scalar x) {
    return x.cast(is_float(x.type()) ? x.type() : DType::kF64).apply(kErf).cast(x.type());
  }));
}

void import_reciprocal(Call& call) { call.set_result(map(call.input(0), reciprocal)); }

void import_is_inf(Call& call) {
  const bool negative = call.flag("detect_negative", true);
  const bool positive = call.flag("detect_positive", true);
  call.set_result(map(call.input(0), [&](Scalar x) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    if (!negative && !positive) return x < x;
    if (negative && positive) return abs(x).apply(kEqual, kInfinity);
    return x.apply(kEqual, positive ? kInfinity : -kInfinity);
  }));
}

// Opset 6 lines the second operand up with the first from `axis` on.
std::pair<Value, Value> two_operands(Call& call) {
  const Value a = call.input(0);
  Value b = call.input(1);
  if (call.opset() < 7) {
    const bool broadcasts = call.flag("broadcast");
    if (call.has("axis")) {
      const int trailing = a.rank() - b.rank() - call.axis(std::nullopt, a.rank());
      if (trailing < 0) fail("{} does not fit {} at that axis", b.to_text(), a.to_text());
      if (broadcasts) b = reshape(b, joined(b.shape(), Shape(trailing, 1)));
    }
  }
  const std::vector<Value> both = stretched_together({a, b});
  return {both[0], both[1]};
}

template <ScalarOp Op>
void import_binary(Call& call) {
  const auto [a, b] = two_operands(call);
  call.set_result(binary(Op, a, b));
}

template <ScalarOp Op>
void import_swapped(Call& call) {
  const auto [a, b] = two_operands(call);
  call.set_result(binary(Op, b, a));
}

void import_pow(Call& call) {
  const auto [base, exponent] = two_operands(call);
  const auto fixed = exponent.constant();
  if (fixed && fixed->count() == 1 && exponent.rank() <= base.rank() && is_float(base.type())) {
    call.set_result(map(base, [&](Scalar x) { return power(x, fixed->real(0)); }));
    return;
  }
  call.set_result(map(base, exponent, [](Scalar x, Scalar y) {
    DType type = x.type();
    if (x.type() != y.type()) {
      type = is_float(x.type()) || is_float(y.type()) ? working_type(x.type()) : DType::kI64;
    }
    return x.cast(type).apply(kPow, y.cast(type)).cast(x.type());
  }));
}

void import_mod(Call& call) {
  const auto [a, b] = two_operands(call);
  call.set_result(binary(call.flag("fmod") ? kRemainder : kMod, a, b));
}

void import_bit_shift(Call& call) {
  if (!call.has("direction")) fail("the attribute \"direction\" is missing");
  const auto op =
      call.choice<ScalarOp>("direction", {{"LEFT", kShiftLeft}, {"RIGHT", kShiftRight}});
  call.set_result(binary(op, call.input(0), call.input(1)));
}

Value combined(ScalarOp op, const std::vector<Value>& operands) {
  Value total = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    const std::vector<Value> both = stretched_together({total, operands[i]});
    total = binary(op, both[0], both[1]);
  }
  return total;
}

template <ScalarOp Op>
void import_variadic(Call& call) {
  call.set_result(combined(Op, call.all_inputs()));
}

void import_mean(Call& call) {
  call.set_result(map(combined(kAdd, call.all_inputs()),
                      [&](Scalar total) { return total / call.input_count(); }));
}

void import_where(Call& call) {
  call.set_result(map_all(stretched_together({call.input(0), call.input(1), call.input(2)}),
                          [](std::span<const Scalar> x) { return x[0].select(x[1], x[2]); }));
}

void cast_to(Call& call, DType type) {
  // Both apply only to the 8-bit floats, which are refused.
  call.accept("saturate");
  call.accept("round_mode");
  call.set_result(cast(call.input(0), type));
}

void import_cast(Call& call) { cast_to(call, dtype_of(call.integer("to"))); }
void import_cast_like(Call& call) { cast_to(call, call.input(1).type()); }

void import_matmul(Call& call) { call.set_result(matmul(call.input(0), call.input(1))); }

Value scaled(Value x, double factor) {
  if (factor == 1) return x;
  return map(x, [&](Scalar v) { return (v.cast(working_type(v.type())) * factor).cast(v.type()); });
}

void import_gemm(Call& call) {
  Value a = call.input(0);
  Value b = call.input(1);
  if (b.rank() != 2 || (a.rank() != 2 && call.opset() < 29)) {
    fail("it multiplies matrices, but has {} and {}", a.to_text(), b.to_text());
  }
  if (call.flag("transA") && a.rank() > 1) a = move_axis(a, -1, -2);
  if (call.flag("transB")) b = move_axis(b, -1, -2);
  if (call.opset() < 7) call.accept("broadcast");  // without it, the shapes are equal anyway
  Value product = scaled(matmul(a, b), call.real("alpha", 1));
  const double beta = call.real("beta", 1);
  if (const auto c = call.optional_input(2); c && beta != 0) {
    product = product + scaled(with_rank(*c, product.rank()), beta);
  }
  call.set_result(product);
}

void import_einsum(Call& call) {
  call.set_result(einsum(call.string("equation"), call.all_inputs()));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Abs", 6, import_unary<kAbs>},
    {"Acos", 7, import_unary<kAcos>},
    {"Acosh", 9, import_unary<kAcosh>},
    {"Add", 6, import_binary<kAdd>},
    {"And", 1, import_binary<kAnd>},
    {"Asin", 7, import_unary<kAsin>},
    {"Asinh", 9, import_unary<kAsinh>},
    {"Atan", 7, import_unary<kAtan>},
    {"Atanh", 9, import_unary<kAtanh>},
    {"BitShift", 11, import_bit_shift},
    {"BitwiseAnd", 18, import_binary<kAnd>},
    {"BitwiseNot", 18, import_unary<kNot>},
    {"BitwiseOr", 18, import_binary<kOr>},
    {"BitwiseXor", 18, import_binary<kXor>},
    {"Cast", 6, import_cast},
    {"CastLike", 15, import_cast_like},
    {"Ceil", 6, import_unary<kCeil>},
    {"Cos", 7, import_unary<kCos>},
    {"Cosh", 9, import_unary<kCosh>},
    {"Div", 6, import_binary<kDiv>},
    {"Einsum", 12, import_einsum},
    {"Equal", 1, import_binary<kEqual>},
    {"Erf", 9, import_erf},
    {"Exp", 6, import_unary<kExp>},
    {"Expm1", 29, import_unary<kExpm1>},
    {"Floor", 6, import_unary<kFloor>},
    {"Gemm", 6, import_gemm},
    {"Greater", 1, import_swapped<kLess>},
    {"GreaterOrEqual", 12, import_swapped<kLessEqual>},
    {"IsInf", 10, import_is_inf},
    {"IsNaN", 9, import_unary<kIsNan>},
    {"Less", 1, import_binary<kLess>},
    {"LessOrEqual", 12, import_binary<kLessEqual>},
    {"Log", 6, import_unary<kLog>},
    {"Log1p", 29, import_unary<kLog1p>},
    {"MatMul", 1, import_matmul},
    {"Max", 6, import_variadic<kMax>},
    {"Mean", 6, import_mean},
    {"Min", 6, import_variadic<kMin>},
    {"Mod", 10, import_mod},
    {"Mul", 6, import_binary<kMul>},
    {"Neg", 6, import_unary<kNeg>},
    {"Not", 1, import_unary<kNot>},
    {"Or", 1, import_binary<kOr>},
    {"Pow", 1, import_pow},
    {"Reciprocal", 6, import_reciprocal},
    {"Round", 11, import_unary<kRound>},
    {"Sigmoid", 6, import_unary<kSigmoid>},
    {"Sign", 9, import_unary<kSign>},
    {"Sin", 7, import_unary<kSin>},
    {"Sinh", 9, import_unary<kSinh>},
    {"Softplus", 1, import_unary<kSoftplus>},
    {"Sqrt", 6, import_unary<kSqrt>},
    {"Sub", 6, import_binary<kSub>},
    {"Sum", 6, import_variadic<kAdd>},
    {"Tan", 7, import_unary<kTan>},
    {"Tanh", 6, import_unary<kTanh>},
    {"Where", 9, import_where},
    {"Xor", 1, import_binary<kXor>},
});

}  // namespace

OpList arithmetic_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
