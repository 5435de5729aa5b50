#include <array>
#include <bit>

#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"

namespace cuboid::importer::tensorflow {
namespace {

using Coordinates = Resize::Coordinates;

Coordinates read_coordinates(Call& call) {
  const bool aligns_corners = call.flag("align_corners");
  if (!call.flag("half_pixel_centers")) {
    return aligns_corners ? Coordinates::kAlignCorners : Coordinates::kAsymmetric;
  }
  if (aligns_corners) fail("align_corners and half_pixel_centers exclude each other");
  return Coordinates::kHalfPixel;
}

// The height and the width, where they change.
std::vector<Resize::Axis> read_axes(Call& call) {
  const Value x = call.input(0);
  const Shape sizes = call.dims(1, "the new size");
  if (x.rank() != 4 || sizes.size() != 2) fail("it needs an input of rank 4, and two sizes");
  std::vector<Resize::Axis> axes;
  for (const int axis : {1, 2}) {
    call.builder().require_at_least(sizes[axis - 1], 1, "the new size");
    if (sizes[axis - 1] != x.extent(axis)) axes.push_back({axis, sizes[axis - 1]});
  }
  return axes;
}

void import_filtered_resize(Call& call) {
  Resize resize{.axes = read_axes(call),
                .interpolation = Interpolation::kLinear,
                .coordinates = read_coordinates(call)};
  if (call.is("ResizeBicubic")) {
    resize.interpolation = Interpolation::kCubic;
    resize.exclude_outside = resize.coordinates == Coordinates::kHalfPixel;
    resize.cubic_coefficient = resize.exclude_outside ? -0.5 : -0.75;
  }
  const Value x = cast(call.input(0), DType::kF32);
  call.add_result(resize.axes.empty() ? x : call.builder().add(resize, {x}));
}

// Whether each element is simply repeated, with no tie for TensorFlow's rounding to break.
bool only_repeats(const Dim& input, const Dim& output, Coordinates coordinates) {
  if (input == Dim(0) || coordinates == Coordinates::kAlignCorners) return false;
  const Dim factor = floor_div(output, input);
  if (!factor.is_constant() || factor * input != output) return false;
  return coordinates == Coordinates::kHalfPixel ||
         std::has_single_bit(static_cast<uint64_t>(factor.value()));
}

// TensorFlow works these out in float32, so at some ties it picks the neighbour of the exact
// answer. Each step is done in float64 and then rounded, which no back end may rearrange.
Value nearest_positions(GraphBuilder& builder, const Dim& input, const Dim& output,
                        Coordinates coordinates) {
  const auto formula = [&](Scalar index, Scalar from, Scalar to) {
    const auto wide = [](Scalar v) { return v.cast(DType::kF64); };
    const auto rounded = [&](Scalar v) { return wide(v.cast(DType::kF32)); };
    const bool aligns = coordinates == Coordinates::kAlignCorners;
    const Scalar scale =
        aligns ? wide(from - 1) / wide((to - 1).apply(ScalarOp::kMax, 1)) : wide(from) / wide(to);
    const double offset = coordinates == Coordinates::kHalfPixel ? 0.5 : 0;
    // The idle rounding stops the builder from working with exact fractions of the extents.
    const Scalar centre = wide(index).apply(ScalarOp::kRound) + offset;
    const Scalar position = rounded(centre * rounded(scale)) + (aligns ? 0.5 : 0);
    return position.cast(DType::kI64).apply(ScalarOp::kMin, from - 1);
  };
  return map(iota(builder, output), builder.dim_scalar(input), builder.dim_scalar(output), formula);
}

void import_nearest_resize(Call& call) {
  const Coordinates coordinates = read_coordinates(call);
  Resize repeats{.coordinates = Coordinates::kAsymmetric, .rounding = Resize::Rounding::kFloor};
  Value x = call.input(0);
  for (const Resize::Axis& axis : read_axes(call)) {
    const Dim input = x.extent(axis.axis);
    if (only_repeats(input, axis.extent, coordinates)) {
      repeats.axes.push_back(axis);
    } else {
      x = take(x, nearest_positions(call.builder(), input, axis.extent, coordinates), axis.axis);
    }
  }
  call.add_result(repeats.axes.empty() ? x : call.builder().add(repeats, {x}));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"ResizeBicubic ResizeBilinear", import_filtered_resize},
    {"ResizeNearestNeighbor", import_nearest_resize},
});

}  // namespace

OpList image_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
