#include <algorithm>
#include <array>
#include <cmath>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

void import_constant(Call& call) {
  GraphBuilder& builder = call.builder();
  if (call.has("value_float")) {
    call.set_result(builder.scalar(call.real("value_float"), DType::kF32));
  } else if (call.has("value_int")) {
    call.set_result(builder.dim_scalar(call.integer("value_int")));
  } else if (call.has("value_floats")) {
    const std::vector<double> values = call.reals("value_floats");
    call.set_result(builder.constant(Tensor::of_reals(DType::kF32, {std::ssize(values)}, values)));
  } else if (call.has("value_ints")) {
    const Extents values = call.integers("value_ints");
    call.set_result(builder.dim_values(to_shape(values), {std::ssize(values)}));
  } else if (call.has("value")) {
    call.set_output(0, call.tensor("value"));
  } else {
    refuse("only dense numeric constants are supported");
  }
}

void import_constant_of_shape(Call& call) {
  Binding result =
      call.has("value") ? call.tensor("value") : Binding::of(call.builder().scalar(0, DType::kF32));
  result.values.front() = expand(reshape(result.values.front(), {}), call.dims(0, "the shape"));
  call.set_output(0, result);
}

void import_shape(Call& call) {
  const Value x = call.input(0);
  const int64_t rank = x.rank();
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const int start = bound(call.integer("start", 0));
  const int end = std::max(start, bound(call.integer("end", rank)));
  call.set_result(call.builder().dim_values(subshape(x.shape(), start, end), {end - start}));
}

void import_size(Call& call) {
  call.set_result(call.builder().dim_scalar(element_count(call.input(0).shape())));
}

Dim range_length(Call& call) {
  std::array<Ratio, 3> bounds;
  for (int i = 0; i < 3; ++i) {
    const Ratios values = call.ratios(i, "a bound of the range");
    if (values.size() != 1) fail("its start, limit and step must be single numbers");
    bounds[i] = values.front();
  }
  const auto& [start, limit, step] = bounds;
  const bool descends = step.is_constant() && step.real() < 0;
  const Dim sign = descends ? -1 : 1;
  call.builder().require_at_least(step.numerator * sign, 1, "the size of its step");
  if (is_float(call.input(0).type()) && start.is_constant() && limit.is_constant() &&
      step.is_constant()) {
    // The fractions of three arbitrary floats may overflow when multiplied.
    const double count = std::ceil(static_cast<float>((limit.real() - start.real()) / step.real()));
    return static_cast<int64_t>(std::clamp(count, 0.0, 0x1p62));
  }
  const Dim span = (limit.numerator * start.denominator) - (start.numerator * limit.denominator);
  const Dim count = ceil_div(span * step.denominator * sign,
                             start.denominator * limit.denominator * step.numerator * sign);
  return call.builder().assume_at_least(count, 0) ? count : max(count, 0);
}

void import_range(Call& call) {
  const DType type = call.input(0).type();
  DType wide = is_float(type) ? working_type(type) : type;
  if (dtype_of(call.integer("stash_type", 1)) == DType::kF64 && is_float(type)) wide = DType::kF64;
  const Value indices = iota(call.builder(), range_length(call));
  call.set_result(map(indices, reshape(call.input(0), {}), reshape(call.input(2), {}),
                      [&](Scalar index, Scalar start, Scalar step) {
                        return (start.cast(wide) + (index.cast(wide) * step.cast(wide))).cast(type);
                      }));
}

// Column minus row, over the last two axes of x.
Value diagonal_numbers(Value x) {
  if (x.rank() < 2) fail("it needs a matrix, but has {}", x.to_text());
  return iota(x.builder(), x.extent(-1), 1, 2) - iota(x.builder(), x.extent(-2), 0, 2);
}

void import_eye_like(Call& call) {
  const Value x = call.input(0);
  if (x.rank() != 2) fail("it needs a matrix, but has {}", x.to_text());
  const DType type = call.has("dtype") ? dtype_of(call.integer("dtype")) : x.type();
  const Value k = call.builder().dim_scalar(call.integer("k", 0));
  call.set_result(cast(binary(ScalarOp::kEqual, diagonal_numbers(x), k), type));
}

void import_trilu(Call& call) {
  const Value x = call.input(0);
  const bool upper = call.flag("upper", true);
  const Value k = call.has_input(1) ? reshape(call.input(1), {}) : call.builder().dim_scalar(0);
  call.set_result(map(x, diagonal_numbers(x), k, [&](Scalar v, Scalar diagonal, Scalar edge) {
    return (upper ? edge <= diagonal : diagonal <= edge).select(v, v.number(0));
  }));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"Constant", 1, import_constant},
    {"ConstantOfShape", 9, import_constant_of_shape},
    {"EyeLike", 9, import_eye_like},
    {"Range", 11, import_range},
    {"Shape", 1, import_shape},
    {"Size", 1, import_size},
    {"Trilu", 14, import_trilu},
});

}  // namespace

OpList source_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
