#include <array>
#include <cmath>
#include <numbers>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/onnx/op_table.hpp"

// A Fourier transform as matrix products. A last axis holds a real part, and perhaps an imaginary
// one.
namespace cuboid::importer::onnx {
namespace {

struct Transform {
  Dim length;
  double sign = -1;  // of the exponent
  Dim bins;          // the first so many are wanted
  int parts = 2;     // of the result
};

// [rows, parts, bins, result's parts]: what multiplying by the root to the power row * bin does.
Value roots(const Dim& rows, Value x, const Transform& transform) {
  GraphBuilder& builder = x.builder();
  const Value powers =
      binary(ScalarOp::kMod, iota(builder, rows, 0, 4) * iota(builder, transform.bins, 2, 4),
             builder.dim_scalar(transform.length));
  const Value quarters = iota(builder, x.extent(-1), 1, 4) - iota(builder, transform.parts, 3, 4);
  return map(powers, quarters, builder.dim_scalar(transform.length),
             [&](Scalar power, Scalar quarter, Scalar length) {
               const Scalar turns =
                   (power.cast(DType::kF64) * transform.sign / length.cast(DType::kF64)) +
                   (quarter.cast(DType::kF64) / 4);
               const Scalar cosine = (turns * (2 * std::numbers::pi)).apply(ScalarOp::kCos);
               // So that a quarter turn gives exactly 0.
               return (abs(cosine) < 1e-15).select(cosine.number(0), cosine).cast(x.type());
             });
}

// The factor nearest to its root, if a length is long enough to be worth splitting. Else 1.
int64_t factor_of(const Dim& length) {
  constexpr int64_t kLongestWhole = 256;
  if (!length.is_constant() || length.value() <= kLongestWhole) return 1;
  auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(length.value())));
  while (length.value() % factor != 0) --factor;
  return factor;
}

// x is [lines, samples, parts], and samples beyond its own are zeros.
Value transformed(Value x, const Transform& transform) {
  const Dim lines = x.extent(0);
  const Dim samples = x.extent(1);
  const Dim parts = x.extent(2);
  const int64_t first = factor_of(transform.length);
  if (first == 1) {
    const Value matrix =
        reshape(roots(samples, x, transform), {samples * parts, transform.bins * transform.parts});
    return reshape(matmul(reshape(x, {lines, samples * parts}), matrix),
                   {lines, transform.bins, transform.parts});
  }
  // One step of Cooley and Tukey's method.
  const int64_t second = transform.length.value() / first;
  const auto swapped = [&](Value v, int64_t outer, int64_t inner) {
    const Value turned = move_axis(reshape(v, {lines, outer, inner, v.extent(-1)}), 1, 2);
    return reshape(turned, {lines * inner, outer, v.extent(-1)});
  };
  x = pad(x, Pad::Mode::kConstant, {0, 0, 0}, {0, transform.length - samples, 0});
  x = transformed(swapped(x, first, second), {first, transform.sign, first});
  const Value twiddles =
      move_axis(roots(second, x, {transform.length, transform.sign, first}), 1, 2);
  const std::vector<Value> given = split(reshape(x, {lines, second, first, 2, 1}), 3, {1, 1});
  const std::vector<Value> factors = split(twiddles, 2, {1, 1});
  x = reshape((given[0] * factors[0]) + (given[1] * factors[1]), {lines, second, first, 2});
  x = transformed(swapped(x, second, first), {second, transform.sign, second, transform.parts});
  x = reshape(swapped(x, first, second), {lines, transform.length, transform.parts});
  return slice_axis(x, 1, 0, transform.bins);
}

void import_dft(Call& call) {
  constexpr int64_t kLongest = int64_t{1} << 30;
  GraphBuilder& builder = call.builder();
  // The sums grow with the length, beyond what 16 bits hold.
  builder.set_precision(Precision::kFp32);
  const Value given = call.input(0);
  const int64_t named = call.opset() < 20   ? call.integer("axis", 1)
                        : call.has_input(2) ? call.constant_integer(2, "the axis")
                                            : -2;
  const int axis = checked_axis(named, given.rank());
  const int64_t parts = fixed_extent(given, -1, "the number of parts of a number");
  if (axis == given.rank() - 1 || parts < 1 || parts > 2 || !is_float(given.type())) {
    fail(
        "it needs floats with a last axis of 1 or 2 parts, which it does not transform, but has "
        "{} and axis {}",
        given.to_text(), named);
  }
  const bool is_inverse = call.flag("inverse");
  const bool is_one_sided = call.flag("onesided");
  const bool gives_reals = is_inverse && is_one_sided;
  const Dim extent = given.extent(axis);
  const Dim length = call.has_input(1) ? call.dim(1, "the length")
                     : gives_reals     ? (extent - 1) * 2
                                       : extent;
  builder.require_at_least(length, 1, "the length");
  if (length.is_constant() && length.value() > kLongest)
    refuse(text("its length is {}, and the limit is {}", length.value(), kLongest));
  const Dim half = floor_div(length, 2) + 1;

  Value x = move_axis(cast(given, working_type(given.type())), axis, -2);
  const Shape lines = subshape(x.shape(), 0, x.rank() - 2);
  x = slice_axis(reshape(x, {element_count(lines), extent, parts}), 1, 0,
                 builder.smaller(extent, gives_reals ? half : length));
  if (gives_reals) {  // each bin but the first and the middle one also stands for its mirror image
    x = map(x, iota(builder, x.extent(1), 1, 3), builder.dim_scalar(length),
            [](Scalar v, Scalar bin, Scalar n) {
              return ((bin * 2).apply(ScalarOp::kMod, n) < 1).select(v, v * 2);
            });
  }
  x = transformed(x, {length, is_inverse ? 1.0 : -1.0, is_one_sided && !is_inverse ? half : length,
                      gives_reals ? 1 : 2});
  if (is_inverse) x = x / cast(builder.dim_scalar(length), x.type());
  x = reshape(x, joined(lines, subshape(x.shape(), 1, 3)));
  call.set_result(cast(move_axis(x, -2, axis), given.type()));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"DFT", 17, import_dft},
});

}  // namespace

OpList signal_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
