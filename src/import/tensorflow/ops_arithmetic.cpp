#include <array>
#include <limits>
#include <numbers>

#include "import/common/activations.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/patterns.hpp"

namespace cuboid::importer::tensorflow {
namespace {

using enum ScalarOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <ScalarOp Op>
Scalar apply(Scalar x) {
  return x.apply(Op);
}

template <ScalarOp Op>
Scalar combine(Scalar a, Scalar b) {
  return a.apply(Op, b);
}

template <ScalarOp Op>
Scalar swapped(Scalar a, Scalar b) {
  return b.apply(Op, a);
}

template <ScalarOp Op>
Scalar round_floats(Scalar x) {
  return is_float(x.type()) ? x.apply(Op) : x;
}

Scalar is_zero(Scalar x) { return x.apply(kEqual, 0); }
Scalar square(Scalar x) { return x * x; }
Scalar rsqrt(Scalar x) { return reciprocal(sqrt(x)); }
Scalar erfc(Scalar x) { return x.number(1) - x.apply(kErf); }
Scalar is_inf(Scalar x) { return abs(x).apply(kEqual, kInfinity); }
Scalar is_finite(Scalar x) { return abs(x) < kInfinity; }
Scalar relu6(Scalar x) { return clamp(x, 0, 6); }
Scalar plain_elu(Scalar x) { return elu(x, 1); }
Scalar selu(Scalar x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }

Scalar squared_difference(Scalar a, Scalar b) { return square(a - b); }
Scalar not_equal(Scalar a, Scalar b) { return a.apply(kEqual, b).apply(kNot); }
Scalar div_no_nan(Scalar a, Scalar b) { return is_zero(b).select(a.number(0), a / b); }
Scalar mul_no_nan(Scalar a, Scalar b) { return is_zero(b).select(a.number(0), a * b); }
Scalar xdivy(Scalar a, Scalar b) { return is_zero(a).select(a, a / b); }
Scalar xlogy(Scalar a, Scalar b) { return is_zero(a).select(a, a * b.apply(kLog)); }
Scalar xlog1py(Scalar a, Scalar b) { return is_zero(a).select(a, a * b.apply(kLog1p)); }

Scalar floor_divide(Scalar a, Scalar b) {
  return is_float(a.type()) ? (a / b).apply(kFloor) : (a - a.apply(kMod, b)) / b;
}

Scalar truncate_divide(Scalar a, Scalar b) {
  const Scalar quotient = a / b;
  if (!is_float(a.type())) return quotient;
  return (quotient < 0).select(quotient.apply(kCeil), quotient.apply(kFloor));
}

Scalar atan2(Scalar y, Scalar x) {
  const auto has_sign_bit = [](Scalar v) { return (v < 0).apply(kOr, reciprocal(v) < 0); };
  const Scalar half_turn =
      has_sign_bit(y).select(y.number(-std::numbers::pi), y.number(std::numbers::pi));
  const Scalar angle = is_zero(y).apply(kAnd, is_zero(x)).select(y, (y / x).apply(kAtan));
  return has_sign_bit(x).select(angle + half_turn, angle);
}

template <ScalarOp Op>
Scalar shift(Scalar a, Scalar count) {
  return a.apply(Op, clamp(count, 0, static_cast<double>((8 * size_bytes(a.type())) - 1)));
}

template <Scalar (*Formula)(Scalar)>
void import_unary(Call& call) {
  call.add_result(map(call.input(0), Formula));
}

// A tensor that holds one value joins as a scalar, so that no one has to store it.
template <Scalar (*Formula)(Scalar, Scalar)>
void import_binary(Call& call) {
  call.accept("incompatible_shape_error");  // such shapes are refused
  const Value a = call.input(0);
  const Value b = call.input(1);
  if (a.type() != b.type()) fail("its operands must have one type");
  const std::optional<Value> a_fill = fill_of(a);
  const std::optional<Value> b_fill = fill_of(b);
  Value result = map(a_fill.value_or(a), b_fill.value_or(b), Formula);
  if (call.is("Mul") && is_filled_with(a_fill.value_or(a), 1)) result = b;
  if (call.is("Mul") && is_filled_with(b_fill.value_or(b), 1)) result = a;
  if (a_fill) result = expand(result, a.shape());
  if (b_fill) result = expand(result, b.shape());
  call.add_result(result);
}

void import_add_n(Call& call) {
  call.accept("shape");  // that of the inputs
  Value sum = call.input(0);
  for (int i = 1; i < call.input_count(); ++i) sum = sum + call.input(i);
  call.add_result(sum);
}

void import_bias_add(Call& call) {
  const Value x = call.input(0);
  const std::string_view format = call.string("data_format", "NHWC");
  if (format != "NHWC" && format != "NCHW") call.refuse_attribute("data_format", format);
  const int axis = format == "NCHW" ? 1 : -1;
  const Value bias = call.input(1);
  call.add_result(with_extent(x, axis, bias.extent(0), "the channels and the bias's length") +
                  along_axis(bias, axis, x.rank()));
}

void import_cast(Call& call) {
  const Value x = call.input(0);
  const DType type = call.type("DstT");
  const bool narrows = is_float(x.type()) && is_float(type) && type != DType::kF64 &&
                       type != x.type() && size_bytes(type) <= size_bytes(x.type());
  if (call.flag("Truncate") && narrows) call.refuse_attribute("Truncate", "true");
  call.add_result(cast(x, type));
}

void import_leaky_relu(Call& call) {
  const double alpha = call.real("alpha", 0.2);
  call.add_result(map(call.input(0), [&](Scalar x) { return leaky_relu(x, x.number(alpha)); }));
}

void import_clip(Call& call) {
  call.add_result(
      map(call.input(0), call.input(1), call.input(2),
          [](Scalar x, Scalar a, Scalar b) { return x.apply(kMin, b).apply(kMax, a); }));
}

void import_select(Call& call) {
  Value condition = call.input(0);
  const Value then = call.input(1);
  const Value otherwise = call.input(2);
  // The first version takes a vector of conditions to choose rows.
  if (call.is("Select") && condition.rank() == 1) condition = along_axis(condition, 0, then.rank());
  const auto chosen = [&](Value side, Value other) {
    return expand(expand(side, other.shape()), condition.shape());
  };
  const std::optional<Value> uniform = condition.rank() == 0 ? condition : fill_of(condition);
  if (uniform && uniform->constant()) {
    call.add_result(is_filled_with(*uniform, 0) ? chosen(otherwise, then)
                                                : chosen(then, otherwise));
    return;
  }
  call.add_result(map(condition, then, otherwise,
                      [](Scalar holds, Scalar a, Scalar b) { return holds.select(a, b); }));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Abs", import_unary<apply<kAbs>>},
    {"Acos", import_unary<apply<kAcos>>},
    {"Acosh", import_unary<apply<kAcosh>>},
    {"Asin", import_unary<apply<kAsin>>},
    {"Asinh", import_unary<apply<kAsinh>>},
    {"Atan", import_unary<apply<kAtan>>},
    {"Atanh", import_unary<apply<kAtanh>>},
    {"Ceil", import_unary<round_floats<kCeil>>},
    {"Cos", import_unary<apply<kCos>>},
    {"Cosh", import_unary<apply<kCosh>>},
    {"Elu", import_unary<plain_elu>},
    {"Erf", import_unary<apply<kErf>>},
    {"Erfc", import_unary<erfc>},
    {"Exp", import_unary<apply<kExp>>},
    {"Expm1", import_unary<apply<kExpm1>>},
    {"Floor", import_unary<round_floats<kFloor>>},
    {"Inv Reciprocal", import_unary<reciprocal>},
    {"Invert LogicalNot", import_unary<apply<kNot>>},
    {"IsFinite", import_unary<is_finite>},
    {"IsInf", import_unary<is_inf>},
    {"IsNan", import_unary<apply<kIsNan>>},
    {"Log", import_unary<apply<kLog>>},
    {"Log1p", import_unary<apply<kLog1p>>},
    {"Neg", import_unary<apply<kNeg>>},
    {"Relu", import_unary<relu>},
    {"Relu6", import_unary<relu6>},
    {"Rint Round", import_unary<round_floats<kRound>>},
    {"Rsqrt", import_unary<rsqrt>},
    {"Selu", import_unary<selu>},
    {"Sigmoid", import_unary<apply<kSigmoid>>},
    {"Sign", import_unary<apply<kSign>>},
    {"Sin", import_unary<apply<kSin>>},
    {"Sinh", import_unary<apply<kSinh>>},
    {"Softplus", import_unary<apply<kSoftplus>>},
    {"Softsign", import_unary<softsign>},
    {"Sqrt", import_unary<apply<kSqrt>>},
    {"Square", import_unary<square>},
    {"Tan", import_unary<apply<kTan>>},
    {"Tanh", import_unary<apply<kTanh>>},

    {"Add AddV2", import_binary<combine<kAdd>>},
    {"Atan2", import_binary<atan2>},
    {"BitwiseAnd LogicalAnd", import_binary<combine<kAnd>>},
    {"BitwiseOr LogicalOr", import_binary<combine<kOr>>},
    {"BitwiseXor", import_binary<combine<kXor>>},
    {"Div RealDiv", import_binary<combine<kDiv>>},
    {"DivNoNan", import_binary<div_no_nan>},
    {"Equal", import_binary<combine<kEqual>>},
    {"FloorDiv", import_binary<floor_divide>},
    {"FloorMod", import_binary<combine<kMod>>},
    {"Greater", import_binary<swapped<kLess>>},
    {"GreaterEqual", import_binary<swapped<kLessEqual>>},
    {"LeftShift", import_binary<shift<kShiftLeft>>},
    {"Less", import_binary<combine<kLess>>},
    {"LessEqual", import_binary<combine<kLessEqual>>},
    {"Maximum", import_binary<combine<kMax>>},
    {"Minimum", import_binary<combine<kMin>>},
    {"Mod TruncateMod", import_binary<combine<kRemainder>>},
    {"Mul", import_binary<combine<kMul>>},
    {"MulNoNan", import_binary<mul_no_nan>},
    {"NotEqual", import_binary<not_equal>},
    {"Pow", import_binary<combine<kPow>>},
    {"RightShift", import_binary<shift<kShiftRight>>},
    {"SquaredDifference", import_binary<squared_difference>},
    {"Sub", import_binary<combine<kSub>>},
    {"TruncateDiv", import_binary<truncate_divide>},
    {"Xdivy", import_binary<xdivy>},
    {"Xlog1py", import_binary<xlog1py>},
    {"Xlogy", import_binary<xlogy>},

    {"AccumulateNV2 AddN", import_add_n},
    {"BiasAdd BiasAddV1", import_bias_add},
    {"Cast", import_cast},
    {"ClipByValue", import_clip},
    {"LeakyRelu", import_leaky_relu},
    {"Select SelectV2", import_select},
});

}  // namespace

OpList arithmetic_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
