#include <algorithm>
#include <array>
#include <functional>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/common/symbolic.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

using Coordinates = Resize::Coordinates;
using Rounding = Resize::Rounding;

Interpolation read_interpolation(Call& call) {
  return call.choice<Interpolation>("mode", {{"nearest", Interpolation::kNearest},
                                             {"linear", Interpolation::kLinear},
                                             {"bilinear", Interpolation::kLinear},
                                             {"cubic", Interpolation::kCubic}});
}

void check_count(size_t found, size_t wanted, std::string_view what) {
  if (found != wanted) fail("there are {} {}, but must be {}", found, what, wanted);
}

Resize::Axis scaled_axis(Value x, int axis, const Ratio& scale, bool rounds_to_nearest = false) {
  GraphBuilder& builder = x.builder();
  if (!builder.assume_at_least(scale.numerator, 1)) fail("its scales must be positive");
  const Dim stretched = x.extent(axis) * scale.numerator;
  const Dim extent = rounds_to_nearest
                         ? floor_div((stretched * 2) + scale.denominator, scale.denominator * 2)
                         : floor_div(stretched, scale.denominator);
  if (extent * scale.denominator == stretched) return {axis, extent};
  if (scale.is_constant()) return {axis, extent, scale.real()};
  builder.require_equal(extent * scale.denominator, stretched,
                        "a scale computed from sizes and the ratio of the extents");
  return {axis, extent};
}

std::vector<Resize::Axis> axes_by_scales(Value x, const std::vector<int>& axes,
                                         const Ratios& scales) {
  check_count(scales.size(), axes.size(), "scales");
  std::vector<Resize::Axis> result;
  for (size_t i = 0; i < axes.size(); ++i) result.push_back(scaled_axis(x, axes[i], scales[i]));
  return result;
}

enum class Aspect : uint8_t { kStretch, kNotLarger, kNotSmaller };

std::vector<Resize::Axis> axes_by_sizes(Value x, const std::vector<int>& axes, const Shape& sizes,
                                        Aspect aspect) {
  check_count(sizes.size(), axes.size(), "sizes");
  std::vector<Resize::Axis> result;
  if (aspect == Aspect::kStretch) {
    for (size_t i = 0; i < axes.size(); ++i) result.push_back({axes[i], sizes[i]});
    return result;
  }
  std::optional<Ratio> common;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Ratio scale{sizes[i], x.extent(axes[i])};
    if (!scale.is_constant()) refuse("keeping the aspect ratio needs fixed extents", kPinShapes);
    if (scale.denominator == Dim(0)) fail("{} has no aspect ratio", x.to_text());
    if (!common || (scale.real() < common->real()) == (aspect == Aspect::kNotLarger))
      common = scale;
  }
  for (const int axis : axes) result.push_back(scaled_axis(x, axis, *common, true));
  return result;
}

Value resized(Value x, Resize resize) {
  std::erase_if(resize.axes, [&](const Resize::Axis& axis) {
    const bool crops = axis.roi_start != 0 || axis.roi_end != 1;
    return axis.extent == x.extent(axis.axis) && axis.scale == 0 && !crops;
  });
  if (resize.axes.empty()) return x;
  std::sort(resize.axes.begin(), resize.axes.end(),
            [](const Resize::Axis& a, const Resize::Axis& b) { return a.axis < b.axis; });
  if (is_float(x.type()) || resize.interpolation == Interpolation::kNearest) {
    return x.builder().add(resize, {x});
  }
  const DType wide = size_bytes(x.type()) <= 2 ? DType::kF32 : DType::kF64;
  return map(x.builder().add(resize, {cast(x, wide)}),
             [&](Scalar v) { return v.apply(ScalarOp::kRound).cast(x.type()); });
}

// Upsample, and Resize in opset 10.
void import_upsample(Call& call) {
  const Value x = call.input(0);
  Ratios scales;
  if (call.has_input(1)) {
    scales = call.ratios(1, "the list of scales");
  } else {
    for (const double scale : call.reals("scales")) {
      scales.push_back(plainest_ratio(scale, DType::kF32).value_or(Ratio{0}));
    }
  }
  Resize resize{.interpolation = read_interpolation(call),
                .coordinates = Coordinates::kAsymmetric,
                .rounding = Rounding::kFloor};
  resize.axes = axes_by_scales(x, axis_range(0, x.rank()), scales);
  if (call.op_type() == "Upsample" || resize.interpolation != Interpolation::kNearest) {
    call.set_result(resized(x, resize));
    return;
  }
  // On an axis that shrinks, this Resize rounds up.
  Resize shrink = resize;
  shrink.rounding = Rounding::kCeil;
  const auto shrinks = [&](const Resize::Axis& axis) {
    const Ratio& scale = scales[axis.axis];
    const Dim answer = less_than(scale.numerator, scale.denominator);
    if (!answer.is_constant() && !x.builder().assume_at_least(-answer, 0)) {
      refuse("how it rounds depends on the input's shape", kPinShapes);
    }
    return answer == Dim(1);
  };
  std::erase_if(resize.axes, shrinks);
  std::erase_if(shrink.axes, std::not_fn(shrinks));
  call.set_result(resized(resized(x, shrink), resize));
}

// Opset 11 spells an absent input as an empty tensor.
bool has_values(Call& call, int index) {
  return call.has_input(index) && element_count(call.input(index).shape()) != Dim(0);
}

void import_resize(Call& call) {
  const Value x = call.input(0);
  Resize resize{.interpolation = read_interpolation(call),
                .coordinates = call.choice<Coordinates>(
                    "coordinate_transformation_mode",
                    {{"half_pixel", Coordinates::kHalfPixel},
                     {"half_pixel_symmetric", Coordinates::kHalfPixelSymmetric},
                     {"pytorch_half_pixel", Coordinates::kPytorchHalfPixel},
                     {"align_corners", Coordinates::kAlignCorners},
                     {"asymmetric", Coordinates::kAsymmetric},
                     {"tf_half_pixel_for_nn", Coordinates::kTfHalfPixelForNearest},
                     {"tf_crop_and_resize", Coordinates::kTfCropAndResize}}),
                .rounding = call.choice<Rounding>("nearest_mode",
                                                  {{"round_prefer_floor", Rounding::kHalfDown},
                                                   {"round_prefer_ceil", Rounding::kHalfUp},
                                                   {"floor", Rounding::kFloor},
                                                   {"ceil", Rounding::kCeil}}),
                .antialias = call.flag("antialias"),
                .exclude_outside = call.flag("exclude_outside"),
                .cubic_coefficient = call.real("cubic_coeff_a", -0.75),
                .extrapolation_value = call.real("extrapolation_value", 0)};
  if (resize.interpolation == Interpolation::kNearest) resize.antialias = false;  // as ONNX says
  const auto aspect =
      call.choice<Aspect>("keep_aspect_ratio_policy", {{"stretch", Aspect::kStretch},
                                                       {"not_larger", Aspect::kNotLarger},
                                                       {"not_smaller", Aspect::kNotSmaller}});
  std::vector<int> axes = checked_axes(call.integers("axes"), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());

  const bool has_scales = has_values(call, 2);
  if (has_scales == has_values(call, 3)) fail("it needs either scales or sizes");
  resize.axes = has_scales ? axes_by_scales(x, axes, call.ratios(2, "the list of scales"))
                           : axes_by_sizes(x, axes, call.dims(3, "the list of sizes"), aspect);
  if (has_values(call, 1) && resize.coordinates == Coordinates::kTfCropAndResize) {
    const Tensor region = call.constant(1, "the region of interest");
    check_count(region.count(), 2 * axes.size(), "bounds of the region of interest");
    for (int64_t i = 0; i < std::ssize(axes); ++i) {
      resize.axes[i].roi_start = region.real(i);
      resize.axes[i].roi_end = region.real(std::ssize(axes) + i);
    }
  }
  call.set_result(resized(x, resize));
}

Interpolation grid_interpolation(Call& call) {
  return call.choice<Interpolation>("mode", {{"linear", Interpolation::kLinear},
                                             {"bilinear", Interpolation::kLinear},
                                             {"nearest", Interpolation::kNearest},
                                             {"cubic", Interpolation::kCubic},
                                             {"bicubic", Interpolation::kCubic}});
}

GridSample::Border grid_border(Call& call) {
  using enum GridSample::Border;
  return call.choice<GridSample::Border>(
      "padding_mode", {{"zeros", kZeros}, {"border", kEdge}, {"reflection", kReflection}});
}

void sample_grid(Call& call, const GridSample& op) {
  const Value x = call.input(0);
  const Value grid = call.input(1);
  if (x.rank() < 3) fail("{} has no spatial axis", x.to_text());
  DType type = x.type();
  if (type != grid.type()) type = grid.type() == DType::kF64 ? DType::kF64 : working_type(type);
  const Value y = call.builder().add(op, {to_channels_last(cast(x, type)), cast(grid, type)});
  call.set_result(cast(to_channels_first(y), x.type()));
}

void import_grid_sample(Call& call) {
  sample_grid(call, {grid_interpolation(call), grid_border(call), call.flag("align_corners")});
}

// The plugin numbers its modes. A node that was only renamed still has ONNX's words for them.
void import_grid_sample_plugin(Call& call) {
  accept_plugin_names(call);
  GridSample op{.align_corners = call.flag("align_corners")};
  if (!call.has("interpolation_mode")) {
    op.interpolation = grid_interpolation(call);
  } else if (call.flag("interpolation_mode")) {
    op.interpolation = Interpolation::kNearest;
  }
  if (const AttributeProto* given = call.read("padding_mode"); given != nullptr && given->integer) {
    const int64_t mode = call.integer("padding_mode");
    if (mode < 0 || mode > 2) fail("\"padding_mode\" is {}, but must be 0, 1 or 2", mode);
    op.border = static_cast<GridSample::Border>(mode);
  } else {
    op.border = grid_border(call);
  }
  sample_grid(call, op);
}

// The positions of one axis's samples, from -1 to 1.
Value normalised_positions(GraphBuilder& builder, const Dim& extent, bool align_corners,
                           DType type) {
  return map(iota(builder, extent), builder.dim_scalar(extent), [&](Scalar index, Scalar count) {
    const Scalar twice = index.cast(type) * 2;
    const Scalar size = count.cast(type);
    return (align_corners ? twice / (size - 1).apply(ScalarOp::kMax, 1) : (twice + 1) / size) - 1;
  });
}

// A sum of broadcast terms, which fuses into one Map and needs no base grid in memory.
void import_affine_grid(Call& call) {
  const DType type = call.input(0).type();
  const Value theta = cast(call.input(0), working_type(type));
  const Shape size = call.dims(1, "the grid's size");
  const bool align_corners = call.flag("align_corners");
  const int rank = static_cast<int>(size.size());
  const int spatial = rank - 2;
  if (spatial < 1 || theta.rank() != 3) {
    fail("theta {} does not fit the size {}", theta.to_text(), call.builder().describe(size));
  }
  call.builder().require_equal(theta.extent(0), size[0], "the batches of theta and of the size");
  call.builder().require_equal(theta.extent(1), spatial, "theta's rows and the spatial rank");
  call.builder().require_equal(theta.extent(2), spatial + 1, "theta's columns and its rows plus 1");

  Shape column_shape(rank, 1);
  column_shape.front() = theta.extent(0);
  column_shape.back() = spatial;
  const auto column = [&](int i) { return reshape(slice_axis(theta, 2, i, 1), column_shape); };
  Value grid = column(spatial);
  for (int axis = 1; axis <= spatial; ++axis) {
    const Value positions =
        normalised_positions(call.builder(), size[axis + 1], align_corners, theta.type());
    grid = grid + (column(spatial - axis) * along_axis(positions, axis, rank));
  }
  call.set_result(cast(grid, type));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"AffineGrid", 20, import_affine_grid},
    {"GridSample", 16, import_grid_sample},
    {"Resize", 10, import_upsample, 10},
    {"Resize", 11, import_resize},
    {"Upsample", 7, import_upsample, 9},
    {"GridSample", 1, import_grid_sample, 1, kMicrosoftDomain},
    {"GridSample3D", 1, import_grid_sample_plugin, 1, kTensorRtDomain},
});

}  // namespace

OpList sampling_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
