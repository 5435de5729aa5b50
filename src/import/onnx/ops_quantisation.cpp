#include <array>

#include "import/common/activations.hpp"
#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/convolution.hpp"
#include "import/onnx/float8.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

// A tensor that may have fewer bits than its type.
struct Quantised {
  Value value;
  ElementType element;
};

Quantised quantised_input(Call& call, int index) {
  const Binding& binding = call.binding(index);
  if (binding.kind != Binding::Kind::kTensor) fail("its input {} must be a tensor", index);
  const Value value = binding.values.front();
  return {value, {value.type(), binding.packed_bits, binding.float8}};
}

Quantize range_of(ElementType element) {
  if (!is_integer(element.type) || size_bytes(element.type) > 4) {
    fail("it cannot quantise to {}", name_of(element.type));
  }
  const int64_t bits =
      element.packed_bits != 0 ? element.packed_bits : 8 * size_bytes(element.type);
  const int64_t lowest = is_signed_integer(element.type) ? -(int64_t{1} << (bits - 1)) : 0;
  return {element.type, lowest, lowest + (int64_t{1} << bits) - 1};
}

// A scale or zero point for the whole tensor, per slice of an axis, or per block along it.
Value spread(Call& call, Value parameter, Value x) {
  const int64_t axis = call.integer("axis", 1);
  const int64_t block = call.integer("block_size", 0);
  if (element_count(parameter.shape()) == Dim(1)) return reshape(parameter, Shape(x.rank(), 1));
  const int along = checked_axis(axis, x.rank());
  if (block == 0) {
    x.builder().require_equal(x.extent(along), element_count(parameter.shape()),
                              "the extent of the quantised axis and the number of scales");
    return along_axis(parameter, along, x.rank());
  }
  if (block < 0 || parameter.rank() != x.rank()) {
    fail("the scales {} do not fit {} in blocks of {}", parameter.to_text(), x.to_text(), block);
  }
  x.builder().require_equal(ceil_div(x.extent(along), Dim(block)), parameter.extent(along),
                            "the number of blocks and the number of scales");
  return slice_axis(repeat_each(parameter, along, block), along, 0, x.extent(along));
}

void import_quantize(Call& call) {
  Value x = call.input(0);
  const Value scale = call.input(1);
  const bool saturates = call.flag("saturate", true);  // integers always do
  const int64_t declared = call.integer("output_dtype", 0);
  ElementType element = declared != 0 ? element_type_of(declared) : ElementType{DType::kU8};
  Value zero = call.builder().scalar(0, element.type);
  if (call.has_input(2)) {
    const Quantised given = quantised_input(call, 2);
    if (declared != 0 &&
        (given.value.type() != element.type || given.element.float8 != element.float8)) {
      fail("\"output_dtype\" differs from the zero point's type");
    }
    zero = given.value;
    element = given.element;
  }
  const int64_t precision = call.integer("precision", 0);
  DType division = precision != 0 ? dtype_of(precision) : scale.type();
  if (!is_float(division)) division = DType::kF64;
  x = cast(x, division);
  const Value step = spread(call, cast(scale, division), x);
  zero = spread(call, zero, x);
  const auto to_float8 = [&](Scalar value, Scalar divisor, Scalar offset) {
    return element.float8->nearest((value / divisor).cast(DType::kF32) + offset, saturates);
  };
  const Value y = element.float8 != nullptr
                      ? map(x, step, zero, to_float8)
                      : call.builder().add(range_of(element), {x, step, zero});
  call.set_output(0, Binding::of(y, element));
}

void import_dequantize(Call& call) {
  const Quantised levels = quantised_input(call, 0);
  const Value x = levels.value;
  Value scale = call.input(1);
  if (const int64_t declared = call.integer("output_dtype", 0); declared != 0) {
    scale = cast(scale, dtype_of(declared));
  }
  const Value zero =
      call.has_input(2) ? quantised_input(call, 2).value : call.builder().scalar(0, x.type());
  const std::vector operands = {x, spread(call, scale, x), spread(call, zero, x)};
  if (levels.element.float8 == nullptr)
    return call.set_result(call.builder().add(Dequantize{}, operands));
  call.set_result(map_all(operands, [](std::span<const Scalar> own) {
    return ((own[0] - own[2]) * own[1].cast(DType::kF32)).cast(own[1].type());
  }));
}

void import_dynamic_quantize(Call& call) {
  const Value x = call.input(0);
  const std::vector<int> axes = axis_range(0, x.rank());
  const Value least = reduce(x, Reduce::Kind::kMin, axes);
  const Value scale = map(reduce(x, Reduce::Kind::kMax, axes), least, [](Scalar high, Scalar low) {
    const Scalar range = high.apply(ScalarOp::kMax, 0) - low.apply(ScalarOp::kMin, 0);
    return range.apply(ScalarOp::kEqual, 0).select(range.number(1), range / 255);
  });
  const Value zero = map(least, scale, [](Scalar low, Scalar step) {
    return (-low.apply(ScalarOp::kMin, 0) / step).apply(ScalarOp::kRound).cast(DType::kU8);
  });
  call.set_output(0, call.builder().add(range_of({DType::kU8}), {x, scale, zero}));
  call.set_output(1, reshape(scale, {}));
  call.set_output(2, reshape(zero, {}));
}

// A parameter of the integer ops: one value, a list along `axis`, or already shaped to broadcast.
Value lined_up(Value parameter, int axis, int rank) {
  if (element_count(parameter.shape()) == Dim(1)) return reshape(parameter, Shape(rank, 1));
  return parameter.rank() == 1 ? along_axis(parameter, axis, rank) : with_rank(parameter, rank);
}

// Inputs `first` to `first` + 2 are a tensor, its scale and its zero point.
Value dequantised(Call& call, int first, int axis = 1) {
  const Value x = call.input(first);
  const Value zero = call.optional_input(first + 2).value_or(call.builder().scalar(0, x.type()));
  return call.builder().add(Dequantize{},
                            {x, lined_up(cast(call.input(first + 1), DType::kF32), axis, x.rank()),
                             lined_up(zero, axis, x.rank())});
}

// Inputs `first` and `first` + 1 are the result's scale and zero point. Without the latter, it has
// the type of input `like`.
void set_requantised(Call& call, Value y, int first, int axis = 1, int like = 0) {
  const Value zero = call.has_input(first + 1) ? call.input(first + 1)
                                               : call.builder().scalar(0, call.input(like).type());
  call.set_result(call.builder().add(
      range_of({zero.type()}), {y, lined_up(cast(call.input(first), y.type()), axis, y.rank()),
                                lined_up(zero, axis, y.rank())}));
}

void import_qlinear_conv(Call& call) {
  std::optional<Value> bias = call.optional_input(8);
  if (bias) bias = cast(*bias, DType::kF32) * call.input(1) * call.input(4);
  set_requantised(call, convolution(call, dequantised(call, 0), dequantised(call, 3, 0), bias), 6);
}

void import_qlinear_matmul(Call& call) {
  set_requantised(call, matmul(dequantised(call, 0, -2), dequantised(call, 3, -1)), 6, -2);
}

// ---- ONNX Runtime's QOperator format ----

void import_qgemm(Call& call) {
  const bool transposes_b = call.flag("transB");
  Value a = dequantised(call, 0);
  Value b = dequantised(call, 3, transposes_b ? 0 : 1);
  if (a.rank() != 2 || b.rank() != 2)
    fail("it multiplies matrices, but has {} and {}", a.to_text(), b.to_text());
  if (call.flag("transA")) a = move_axis(a, -1, -2);
  if (transposes_b) b = move_axis(b, -1, -2);
  Value y = matmul(a, b);
  // The bias is added to the sums, so alpha scales it too.
  if (const auto bias = call.optional_input(6))
    y = y + (cast(*bias, DType::kF32) * call.input(1) * call.input(4));
  if (const double alpha = call.real("alpha", 1); alpha != 1)
    y = map(y, [&](Scalar x) { return x * alpha; });
  if (!call.has_input(7)) return call.set_result(y);
  set_requantised(call, y, 7);
}

template <ScalarOp kOp>
void import_qlinear_binary(Call& call) {
  set_requantised(call, binary(kOp, dequantised(call, 0), dequantised(call, 3)), 6);
}

void import_qlinear_leaky_relu(Call& call) {
  const double slope = call.real("alpha", 0.01);
  const auto activation = [&](Scalar x) { return leaky_relu(x, x.number(slope)); };
  set_requantised(call, map(dequantised(call, 0), activation), 3);
}

void import_qlinear_sigmoid(Call& call) {
  set_requantised(call, unary(ScalarOp::kSigmoid, dequantised(call, 0)), 3);
}

void import_qlinear_softmax(Call& call) {
  Value x = dequantised(call, 0);
  const Shape shape = x.shape();
  const int axis = call.axis(-1, x.rank());
  // Before opset 13, the axis and all after it are one.
  if (call.integer("opset") < 13)
    x = reshape(x,
                joined(subshape(shape, 0, axis), {element_count(subshape(shape, axis, x.rank()))}));
  set_requantised(call, reshape(call.builder().add(Softmax{axis}, {x}), shape), 3);
}

void import_qlinear_where(Call& call) {
  const Value y = map(call.input(0), dequantised(call, 1), dequantised(call, 4),
                      [](Scalar condition, Scalar a, Scalar b) { return condition.select(a, b); });
  set_requantised(call, y, 7, 1, 1);
}

void import_qlinear_concat(Call& call) {
  std::vector parts = {dequantised(call, 2)};
  for (int first = 5; first < call.input_count(); first += 3)
    parts.push_back(dequantised(call, first));
  set_requantised(call, concat(parts, call.axis(std::nullopt, parts[0].rank())), 0, 1, 2);
}

Value global_average_pool(Call& /*call*/, Value x) {
  return reduce(x, Reduce::Kind::kMean, axis_range(2, x.rank()));
}

template <Value (*kPool)(Call&, Value)>
void import_qlinear_pool(Call& call) {
  const Value x = dequantised(call, 0);
  if (x.rank() < 3) fail("{} has no axis to pool", x.to_text());
  set_requantised(call,
                  call.flag("channels_last") ? to_channels_last(kPool(call, to_channels_first(x)))
                                             : kPool(call, x),
                  3);
}

// ---- Sums without scales ----

Value centred(Call& call, int index, int axis, DType type) {
  const Value x = cast(call.input(index), type);
  const auto zero = call.optional_input(index + 2);
  return zero ? x - lined_up(cast(*zero, type), axis, x.rank()) : x;
}

// Convolutions take only floats, and float64 holds every int32 sum exactly.
void import_conv_integer(Call& call) {
  const Value sums = convolution(call, centred(call, 0, 1, DType::kF64),
                                 centred(call, 1, 0, DType::kF64), std::nullopt);
  call.set_result(cast(sums, DType::kI32));
}

void import_matmul_integer(Call& call) {
  call.set_result(matmul(centred(call, 0, -2, DType::kI32), centred(call, 1, -1, DType::kI32)));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"ConvInteger", 10, import_conv_integer},
    {"DequantizeLinear", 10, import_dequantize},
    {"DynamicQuantizeLinear", 11, import_dynamic_quantize},
    {"MatMulInteger", 10, import_matmul_integer},
    {"QLinearConv", 10, import_qlinear_conv},
    {"QLinearMatMul", 10, import_qlinear_matmul},
    {"QuantizeLinear", 10, import_quantize},
    {"DequantizeLinear", 1, import_dequantize, 1, kMicrosoftDomain},
    {"QGemm", 1, import_qgemm, 1, kMicrosoftDomain},
    {"QLinearAdd", 1, import_qlinear_binary<ScalarOp::kAdd>, 1, kMicrosoftDomain},
    {"QLinearAveragePool", 1, import_qlinear_pool<average_pool>, 1, kMicrosoftDomain},
    {"QLinearConcat", 1, import_qlinear_concat, 1, kMicrosoftDomain},
    {"QLinearGlobalAveragePool", 1, import_qlinear_pool<global_average_pool>, 1, kMicrosoftDomain},
    {"QLinearLeakyRelu", 1, import_qlinear_leaky_relu, 1, kMicrosoftDomain},
    {"QLinearMul", 1, import_qlinear_binary<ScalarOp::kMul>, 1, kMicrosoftDomain},
    {"QLinearSigmoid", 1, import_qlinear_sigmoid, 1, kMicrosoftDomain},
    {"QLinearSoftmax", 1, import_qlinear_softmax, 1, kMicrosoftDomain},
    {"QLinearWhere", 1, import_qlinear_where, 1, kMicrosoftDomain},
    {"QuantizeLinear", 1, import_quantize, 1, kMicrosoftDomain},
});

}  // namespace

OpList quantisation_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
