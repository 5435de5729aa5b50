#include <array>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/convolution.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

// A tensor that may have fewer bits than its type.
struct Quantised {
  Value value;
  int packed_bits;
};

Quantised quantised_input(Call& call, int index) {
  const Binding& binding = call.binding(index);
  if (binding.kind != Binding::Kind::kTensor) fail("its input {} must be a tensor", index);
  return {binding.values.front(), binding.packed_bits};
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
  call.accept("saturate");  // applies only to the 8-bit floats, which are refused
  const int64_t declared = call.integer("output_dtype", 0);
  ElementType element = declared != 0 ? element_type_of(declared) : ElementType{DType::kU8};
  Value zero = call.builder().scalar(0, element.type);
  if (call.has_input(2)) {
    const Quantised given = quantised_input(call, 2);
    if (declared != 0 && given.value.type() != element.type) {
      fail("\"output_dtype\" differs from the zero point's type");
    }
    zero = given.value;
    element = {zero.type(), given.packed_bits};
  }
  const int64_t precision = call.integer("precision", 0);
  DType division = precision != 0 ? dtype_of(precision) : scale.type();
  if (!is_float(division)) division = DType::kF64;
  x = cast(x, division);
  const Value y = call.builder().add(
      range_of(element), {x, spread(call, cast(scale, division), x), spread(call, zero, x)});
  call.set_output(0, Binding::of(y, element.packed_bits));
}

void import_dequantize(Call& call) {
  const Value x = quantised_input(call, 0).value;
  Value scale = call.input(1);
  if (const int64_t declared = call.integer("output_dtype", 0); declared != 0) {
    scale = cast(scale, dtype_of(declared));
  }
  const Value zero =
      call.has_input(2) ? quantised_input(call, 2).value : call.builder().scalar(0, x.type());
  call.set_result(
      call.builder().add(Dequantize{}, {x, spread(call, scale, x), spread(call, zero, x)}));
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
Value dequantised(Call& call, int first, int axis) {
  const Value x = call.input(first);
  return call.builder().add(Dequantize{},
                            {x, lined_up(cast(call.input(first + 1), DType::kF32), axis, x.rank()),
                             lined_up(call.input(first + 2), axis, x.rank())});
}

void set_requantised(Call& call, Value y, int axis) {
  const Value zero = call.input(7);
  call.set_result(call.builder().add(range_of({zero.type()}),
                                     {y, lined_up(cast(call.input(6), y.type()), axis, y.rank()),
                                      lined_up(zero, axis, y.rank())}));
}

void import_qlinear_conv(Call& call) {
  std::optional<Value> bias = call.optional_input(8);
  if (bias) bias = cast(*bias, DType::kF32) * call.input(1) * call.input(4);
  set_requantised(call, convolution(call, dequantised(call, 0, 1), dequantised(call, 3, 0), bias),
                  1);
}

void import_qlinear_matmul(Call& call) {
  set_requantised(call, matmul(dequantised(call, 0, -2), dequantised(call, 3, -1)), -2);
}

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
    {"QuantizeLinear", 1, import_quantize, 1, kMicrosoftDomain},
});

}  // namespace

OpList quantisation_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
