#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

using enum ScalarOp;

constexpr std::string_view kOne = "x|input|variable|features|value";
constexpr std::string_view kTwo = "x|x1|a|self y|x2|b|other";
constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<Value> operands_named(Call& call, std::initializer_list<std::string_view> names) {
  std::vector<const Data*> operands;
  for (const std::string_view name : names) {
    if (!call.has(name)) fail("its argument {} is missing", name);
    operands.push_back(&call[name]);
  }
  return call.in_common_type(operands);
}

std::vector<Value> operands_in(Call& call, std::string_view name) {
  std::vector<const Data*> operands;
  for (const Data& item : call[name].items()) operands.push_back(&item);
  if (operands.empty()) fail("it has no operands");
  return call.in_common_type(operands);
}

Scalar as_float(Scalar x) { return is_float(x.type()) ? x : x.cast(DType::kF32); }
Scalar as_bool(Scalar x) { return x.cast(DType::kBool); }

template <ScalarOp kOp>
void of_number(Call& call) {
  call.add_output(unary(kOp, call.input()));
}

template <ScalarOp kOp>
void of_float(Call& call) {
  call.add_output(unary(kOp, call.float_input()));
}

template <Scalar (*kFormula)(Scalar)>
void of_one(Call& call) {
  call.add_output(map(call.input(), kFormula));
}

template <ScalarOp kOp>
Scalar applied(Scalar x, Scalar y) {
  return x.apply(kOp, y);
}

template <ScalarOp kOp>
Scalar applied_in_reverse(Scalar x, Scalar y) {
  return y.apply(kOp, x);
}

template <ScalarOp kOp>
Scalar of_bools(Scalar x, Scalar y) {
  return as_bool(x).apply(kOp, as_bool(y));
}

template <Scalar (*kFormula)(Scalar, Scalar)>
void of_two(Call& call) {
  const std::vector<Value> operands = operands_named(call, {"x", "y"});
  call.add_output(map(operands[0], operands[1], kFormula));
}

Scalar square(Scalar x) { return x * x; }
Scalar inverse(Scalar x) { return reciprocal(as_float(x)); }
Scalar inverse_root(Scalar x) { return reciprocal(sqrt(as_float(x))); }
Scalar log_base_2(Scalar x) { return as_float(x).apply(kLog) * std::numbers::log2e; }
Scalar log_base_10(Scalar x) { return as_float(x).apply(kLog) * std::numbers::log10e; }
Scalar power_of_2(Scalar x) { return (as_float(x) * std::numbers::ln2).apply(kExp); }
Scalar complementary_erf(Scalar x) { return (-as_float(x).apply(kErf)) + 1; }
Scalar truncated(Scalar x) {
  return is_float(x.type()) ? x.apply(kSign) * abs(x).apply(kFloor) : x;
}
Scalar is_infinite(Scalar x) { return abs(as_float(x)).apply(kEqual, kInfinity); }
Scalar is_finite(Scalar x) { return abs(as_float(x)) < kInfinity; }
Scalar negation(Scalar x) { return as_bool(x).apply(kNot); }

Scalar true_quotient(Scalar x, Scalar y) { return as_float(x) / as_float(y); }
Scalar floor_quotient(Scalar x, Scalar y) {
  return is_float(x.type()) ? (x / y).apply(kFloor) : (x - x.apply(kMod, y)) / y;
}
Scalar quotient_or_zero(Scalar x, Scalar y) {
  return y.apply(kEqual, 0).select(as_float(x).number(0), true_quotient(x, y));
}
Scalar product_or_zero(Scalar x, Scalar y) { return y.apply(kEqual, 0).select(x.number(0), x * y); }
Scalar squared_difference(Scalar x, Scalar y) { return square(x - y); }
Scalar differs(Scalar x, Scalar y) { return x.apply(kEqual, y).apply(kNot); }
Scalar hypotenuse(Scalar x, Scalar y) { return sqrt(square(as_float(x)) + square(as_float(y))); }
Scalar log_of_sum(Scalar x, Scalar y) {
  return as_float(x.apply(kMax, y)) + (-abs(as_float(x) - as_float(y))).apply(kSoftplus);
}
Scalar angle(Scalar rise, Scalar run) {
  const Scalar y = as_float(rise);
  const Scalar x = as_float(run);
  const Scalar half_turn = (y < 0).select(y.number(-std::numbers::pi), y.number(std::numbers::pi));
  const Scalar plain = (y / x).apply(kAtan);
  const Scalar on_axis = y.apply(kSign) * (std::numbers::pi / 2);
  return (x < 0).select(plain + half_turn, x.apply(kEqual, 0).select(on_axis, plain));
}

// tf.math.atan2 names its first argument y, and its second x.
void import_angle(Call& call) {
  const std::vector<Value> operands = operands_named(call, {"y", "x"});
  call.add_output(map(operands[0], operands[1], angle));
}

void import_power(Call& call) {
  const Data& exponent = call["y"];
  const bool is_number = exponent.is(Data::Kind::kInteger) || exponent.is(Data::Kind::kReal);
  const std::vector<Value> operands = operands_named(call, {"x", "y"});
  call.add_output(is_number ? map(operands[0], [&](Scalar x) { return power(x, exponent.real()); })
                            : binary(kPow, operands[0], operands[1]));
}

void import_round(Call& call) {
  const double scale = std::pow(10.0, call.real("decimals", 0));
  const Value x = call.input();
  if (!is_float(x.type()) && scale < 1) refuse_setting("decimals", call["decimals"]);
  call.add_output(map(x, [&](Scalar v) {
    if (!is_float(v.type())) return v;
    return scale == 1 ? v.apply(kRound) : (v * scale).apply(kRound) / scale;
  }));
}

void import_clip(Call& call) {
  Value x = call.input();
  for (const auto& [name, op] : {std::pair("lowest", kMax), std::pair("highest", kMin)}) {
    if (!call.has(name)) continue;
    const Value bound = call.value(name, x.type());
    x = is_float(bound.type()) && !is_float(x.type()) ? binary(op, cast(x, bound.type()), bound)
                                                      : binary(op, x, cast(bound, x.type()));
  }
  call.add_output(x);
}

void import_where(Call& call) {
  if (!call.has("x")) refuse("with one argument, its result's shape depends on the data");
  const std::vector<Value> operands = operands_named(call, {"x", "y"});
  call.add_output(choose(cast(call.input(), DType::kBool), operands[0], operands[1]));
}

void import_cast(Call& call) {
  const Value x = call.input();
  call.add_output(call.has("dtype") ? cast(x, dtype_named(call["dtype"].text())) : x);
}

void import_identity(Call& call) { call.add_output(call.input()); }

void import_add_n(Call& call) {
  const std::vector<Value> terms = operands_in(call, "inputs");
  Value sum = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) sum = sum + terms[i];
  call.add_output(sum);
}

void import_bias_add(Call& call) {
  const std::vector<Value> operands = operands_named(call, {"x", "bias"});
  const Value x = operands[0];
  call.add_output(x + along_axis(operands[1], call.is_channels_first() ? 1 : -1, x.rank()));
}

void import_matmul(Call& call) {
  std::vector<Value> operands = operands_named(call, {"x", "y"});
  const std::array<bool, 4> flags = {call.flag("transpose_a"), call.flag("transpose_b"),
                                     call.flag("adjoint_a"), call.flag("adjoint_b")};
  for (size_t i = 0; i < 2; ++i) {
    if (flags[i] || flags[i + 2]) operands[i] = move_axis(operands[i], -1, -2);
  }
  call.add_output(matmul(operands[0], operands[1]));
}

void import_einsum(Call& call) {
  call.ignore("optimize");
  call.add_output(einsum(call["subscripts"].text(), operands_in(call, "*operands")));
}

Value contracted(Value a, Value b, const std::vector<int>& of_a, const std::vector<int>& of_b) {
  if (of_a.size() != of_b.size()) fail("it sums over {} axes and {}", of_a.size(), of_b.size());
  const std::string left = std::string("abcdefgh").substr(0, a.rank());
  std::string right = std::string("ijklmnop").substr(0, b.rank());
  std::string result = left + right;
  for (size_t i = 0; i < of_a.size(); ++i) {
    std::erase(result, left[of_a[i]]);
    std::erase(result, right[of_b[i]]);
    right[of_b[i]] = left[of_a[i]];
  }
  return einsum(left + "," + right + "->" + result, {a, b});
}

void import_tensordot(Call& call) {
  const std::vector<Value> x = operands_named(call, {"x", "y"});
  if (const Data& axes = call["axes"]; axes.is_list()) {
    return call.add_output(contracted(x[0], x[1], checked_axes(axes.at(0).integers(), x[0].rank()),
                                      checked_axes(axes.at(1).integers(), x[1].rank())));
  }
  const int64_t count = call.integer("axes", 2);
  if (count < 0 || count > std::min(x[0].rank(), x[1].rank())) refuse_setting("axes", call["axes"]);
  call.add_output(contracted(x[0], x[1],
                             axis_range(x[0].rank() - static_cast<int>(count), x[0].rank()),
                             axis_range(0, static_cast<int>(count))));
}

void import_dot(Call& call) {
  const std::vector<Value> x = operands_named(call, {"x", "y"});
  if (x[0].rank() == 0 || x[1].rank() == 0) return call.add_output(x[0] * x[1]);
  call.add_output(contracted(x[0], x[1], {x[0].rank() - 1}, {std::max(x[1].rank() - 2, 0)}));
}

constexpr auto kFunctions = std::to_array<FunctionEntry>({
    {"abs", "Abs Absolute", "Abs", kOne, of_number<kAbs>},
    {"negative", "Negative", "Neg", kOne, of_number<kNeg>},
    {"sign", "Sign", "Sign", kOne, of_number<kSign>},
    {"floor", "Floor", "Floor", kOne, of_float<kFloor>},
    {"ceil", "Ceil", "Ceil", kOne, of_float<kCeil>},
    {"round rint", "Round", "Round", kOne, import_round},
    {"", "Trunc", "", kOne, of_one<truncated>},
    {"square", "Square", "Square", kOne, of_one<square>},
    {"sqrt", "Sqrt", "Sqrt", kOne, of_float<kSqrt>},
    {"rsqrt", "Rsqrt", "Rsqrt", kOne, of_one<inverse_root>},
    {"reciprocal", "Reciprocal", "Reciprocal", kOne, of_one<inverse>},
    {"exp", "Exp", "Exp", kOne, of_float<kExp>},
    {"expm1", "Expm1", "Expm1", kOne, of_float<kExpm1>},
    {"", "Exp2", "", kOne, of_one<power_of_2>},
    {"log", "Log", "Log", kOne, of_float<kLog>},
    {"log1p", "Log1p", "Log1p", kOne, of_float<kLog1p>},
    {"", "Log2", "", kOne, of_one<log_base_2>},
    {"", "Log10", "", kOne, of_one<log_base_10>},
    {"sin", "Sin", "Sin", kOne, of_float<kSin>},
    {"cos", "Cos", "Cos", kOne, of_float<kCos>},
    {"tan", "Tan", "Tan", kOne, of_float<kTan>},
    {"asin", "Arcsin", "Asin", kOne, of_float<kAsin>},
    {"acos", "Arccos", "Acos", kOne, of_float<kAcos>},
    {"atan", "Arctan", "Atan", kOne, of_float<kAtan>},
    {"sinh", "Sinh", "Sinh", kOne, of_float<kSinh>},
    {"cosh", "Cosh", "Cosh", kOne, of_float<kCosh>},
    {"tanh", "Tanh", "Tanh", kOne, of_float<kTanh>},
    {"asinh", "Arcsinh", "Asinh", kOne, of_float<kAsinh>},
    {"acosh", "Arccosh", "Acosh", kOne, of_float<kAcosh>},
    {"atanh", "Arctanh", "Atanh", kOne, of_float<kAtanh>},
    {"erf", "Erf", "Erf", kOne, of_float<kErf>},
    {"erfc", "Erfc", "Erfc", kOne, of_one<complementary_erf>},
    {"is_nan", "Isnan", "IsNan", kOne, of_float<kIsNan>},
    {"is_inf", "Isinf", "IsInf", kOne, of_one<is_infinite>},
    {"is_finite", "Isfinite", "IsFinite", kOne, of_one<is_finite>},
    {"logical_not", "LogicalNot", "LogicalNot", kOne, of_one<negation>},
    {"add", "Add", "Add AddV2", kTwo, of_two<applied<kAdd>>},
    {"subtract", "Subtract", "Sub", kTwo, of_two<applied<kSub>>},
    {"multiply", "Multiply", "Mul", kTwo, of_two<applied<kMul>>},
    {"divide truediv realdiv", "Divide TrueDivide", "RealDiv", kTwo, of_two<true_quotient>},
    {"floordiv floor_div", "FloorDivide", "FloorDiv", kTwo, of_two<floor_quotient>},
    {"floormod", "Mod", "FloorMod", kTwo, of_two<applied<kMod>>},
    {"divide_no_nan", "DivideNoNan", "DivNoNan", kTwo, of_two<quotient_or_zero>},
    {"multiply_no_nan", "", "MulNoNan", kTwo, of_two<product_or_zero>},
    {"pow", "Power", "Pow", kTwo, import_power},
    {"maximum", "Maximum", "Maximum", kTwo, of_two<applied<kMax>>},
    {"minimum", "Minimum", "Minimum", kTwo, of_two<applied<kMin>>},
    {"squared_difference", "", "SquaredDifference", kTwo, of_two<squared_difference>},
    {"", "Hypot", "", kTwo, of_two<hypotenuse>},
    {"", "Logaddexp", "", kTwo, of_two<log_of_sum>},
    {"atan2", "Arctan2", "Atan2", "y|x1 x|x2", import_angle},
    {"equal eq", "Equal", "Equal", kTwo, of_two<applied<kEqual>>},
    {"not_equal ne", "NotEqual", "NotEqual", kTwo, of_two<differs>},
    {"less", "Less", "Less", kTwo, of_two<applied<kLess>>},
    {"less_equal", "LessEqual", "LessEqual", kTwo, of_two<applied<kLessEqual>>},
    {"greater", "Greater", "Greater", kTwo, of_two<applied_in_reverse<kLess>>},
    {"greater_equal", "GreaterEqual", "GreaterEqual", kTwo, of_two<applied_in_reverse<kLessEqual>>},
    {"logical_and", "LogicalAnd", "LogicalAnd", kTwo, of_two<of_bools<kAnd>>},
    {"logical_or", "LogicalOr", "LogicalOr", kTwo, of_two<of_bools<kOr>>},
    {"logical_xor", "LogicalXor", "", kTwo, of_two<of_bools<kXor>>},
    {"clip_by_value", "Clip", "ClipByValue",
     "x|t lowest|clip_value_min|x_min highest|clip_value_max|x_max", import_clip},
    {"where", "Where", "SelectV2", "condition x|x1 y|x2", import_where},
    {"cast convert_to_tensor", "Cast ConvertToTensor", "Cast", "x|value dtype|DstT", import_cast},
    {"identity stop_gradient", "Copy StopGradient", "Identity StopGradient", kOne, import_identity},
    {"add_n", "", "AddN", "inputs", import_add_n},
    {"bias_add", "", "BiasAdd", "x|value bias data_format", import_bias_add},
    {"matmul", "Matmul", "MatMul BatchMatMul BatchMatMulV2",
     "x|x1|a y|x2|b transpose_a transpose_b adjoint_a|adj_x adjoint_b|adj_y", import_matmul},
    {"", "Einsum", "", "*operands", import_einsum},
    {"tensordot", "Tensordot", "", "x|x1|a y|x2|b axes", import_tensordot},
    {"", "Dot", "", kTwo, import_dot},
});

}  // namespace

FunctionList arithmetic_functions() { return kFunctions; }

}  // namespace cuboid::importer::keras
