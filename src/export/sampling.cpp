// Resize, GridSample and RoiAlign.
#include <algorithm>
#include <array>

#include "export/emitter.hpp"
#include "reference/resize_taps.hpp"

namespace cuboid::exporter {
namespace {

using enum Resize::Coordinates;

bool is_plain_nearest(const Resize& op) {
  return op.interpolation == Interpolation::kNearest && op.coordinates == kAsymmetric &&
         op.rounding == Resize::Rounding::kFloor;
}

// Most nearest resizes pick the same elements as the one form that every parser has.
Resize plainest(const Resize& op, const Shape& shape) {
  Resize plain = {
      .axes = op.axes, .coordinates = kAsymmetric, .rounding = Resize::Rounding::kFloor};
  if (op.interpolation != Interpolation::kNearest || op.coordinates == kTfCropAndResize) return op;
  for (const Resize::Axis& axis : op.axes) {
    if (!is_static({shape[axis.axis], axis.extent})) return op;
    const auto picks = [&](const Resize& form) {
      Extents positions;
      for (const auto& taps :
           reference::resize_taps(form, axis, shape[axis.axis].value(), axis.extent.value()))
        positions.push_back(taps.at(0).position);
      return positions;
    };
    if (picks(op) != picks(plain)) return op;
  }
  return plain;
}

bool gives_scales(const Resize& op) { return op.axes[0].scale != 0; }

// `op` counts the stored axes.
bool has_native_resize(const Emitter& out, const Resize& op, const Held& x) {
  const int64_t rank = std::ssize(x.shape);
  if (!is_float(x.type) || op.antialias || op.coordinates == kHalfPixelSymmetric ||
      op.coordinates == kTfCropAndResize || op.coordinates == kTfHalfPixelForNearest ||
      op.interpolation == Interpolation::kCubic) {
    return false;
  }
  for (const Resize::Axis& axis : op.axes) {  // ONNX rounds a scaled extent down
    const Dim from = x.stored_shape()[axis.axis];
    if (axis.scale == 0 || !is_static({from, axis.extent})) continue;
    if (static_cast<int64_t>(static_cast<float>(from.value()) * static_cast<float>(axis.scale)) !=
        axis.extent.value())
      return false;
  }
  const bool is_nearest = op.interpolation == Interpolation::kNearest;
  if (!is_nearest && (rank > 5 || std::ranges::min(op.axes, {}, &Resize::Axis::axis).axis < 2))
    return false;
  if (out.target() == Target::kTrt51) {
    return is_plain_nearest(op) && rank == 4 &&
           std::ranges::all_of(op.axes, [](const Resize::Axis& axis) {
             return axis.axis >= 2 && axis.scale >= 1 && axis.scale == static_cast<int>(axis.scale);
           });
  }
  if (out.target() >= Target::kTrt82 || is_plain_nearest(op)) return true;
  if (is_nearest) return false;
  return op.coordinates == kAsymmetric ||
         (out.target() == Target::kTrt72 &&
          (op.coordinates == kHalfPixel || (op.coordinates == kAlignCorners && !gives_scales(op))));
}

Name native_resize(Emitter& out, const Name& x, Shape shape, const Resize& op) {
  constexpr std::array kModes = {"nearest", "linear", "cubic"};
  constexpr std::array kCoordinates = {
      "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"};
  constexpr std::array kRoundings = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};
  std::vector<double> scales(shape.size(), 1);
  for (const Resize::Axis& axis : op.axes) {
    scales[axis.axis] = axis.scale;
    shape[axis.axis] = axis.extent;
  }
  const auto floats = [&](const std::vector<double>& values) {
    return out.constant(Tensor::of_reals(DType::kF32, {std::ssize(values)}, values));
  };
  if (out.opset() < 11 && is_plain_nearest(op) && gives_scales(op))
    return out.add("Upsample", {x, floats(scales)});
  if (out.opset() < 11 || op.coordinates == kTfCropAndResize ||
      ((op.antialias || op.coordinates == kHalfPixelSymmetric) && out.opset() < 19)) {
    fail(ErrorKind::kUnsupported, "this resize can be written only for a known size; give --shape");
  }
  Attributes attributes = {
      {"mode", kModes.at(static_cast<size_t>(op.interpolation))},
      {"coordinate_transformation_mode", kCoordinates.at(static_cast<size_t>(op.coordinates))},
      {"nearest_mode", kRoundings.at(static_cast<size_t>(op.rounding))}};
  if (op.interpolation == Interpolation::kCubic)
    attributes.emplace_back("cubic_coeff_a", static_cast<float>(op.cubic_coefficient));
  if (op.exclude_outside) attributes.emplace_back("exclude_outside", int64_t{1});
  if (op.antialias) attributes.emplace_back("antialias", int64_t{1});
  const Name unused = out.opset() < 13 ? floats({}) : "";
  if (gives_scales(op)) return out.add("Resize", {x, unused, floats(scales)}, attributes);
  return out.add("Resize", {x, unused, unused, out.dims(shape)}, attributes);
}

// Any resize of a known size is a weighted sum of a few Gathers along each axis.
Name resize_by_taps(Emitter& out, const Held& x, const Resize& op) {
  Name result = x.name;
  std::vector<std::pair<Name, Name>> outside;  // for an axis: what to keep, and what to add
  for (const Resize::Axis& axis : op.axes) {
    const auto taps =
        reference::resize_taps(op, axis, x.stored_shape()[axis.axis].value(), axis.extent.value());
    const auto along_axis = [&](const auto& value_of) {
      Extents extents(x.shape.size(), 1);
      extents[axis.axis] = std::ssize(taps);
      std::vector<double> values;
      for (const auto& own : taps) values.push_back(value_of(own));
      return out.constant(Tensor::of_reals(x.type, extents, values));
    };
    size_t most = 1;
    for (const auto& own : taps) most = std::max(most, own.size());
    Name sum;
    for (size_t t = 0; t < most; ++t) {
      Shape positions;
      // A spare tap repeats the last, since no weight of 0 keeps out a NaN from elsewhere.
      for (const auto& own : taps)
        positions.emplace_back(own.empty() ? 0 : own[std::min(t, own.size() - 1)].position);
      Name part = out.add("Gather", {result, out.dims(positions)}, {{"axis", int64_t{axis.axis}}});
      if (op.interpolation != Interpolation::kNearest) {
        part = out.add("Mul", {part, along_axis([&](const auto& own) {
                                 return t < own.size() ? own[t].weight : 0;
                               })});
      }
      sum = t == 0 ? part : out.add("Add", {sum, part});
    }
    result = sum;
    if (std::ranges::none_of(taps, [](const auto& own) { return own.empty(); })) continue;
    outside.emplace_back(
        along_axis([](const auto& own) { return own.empty() ? 0 : 1; }),
        along_axis([&](const auto& own) { return own.empty() ? op.extrapolation_value : 0; }));
  }
  for (const auto& [kept, added] : outside)
    result = out.add("Add", {out.add("Mul", {result, kept}), added});
  return result;
}

}  // namespace

void emit(Emitter& out, const Node& node, const Resize& op) {
  Held x = out.held(node.inputs[0]);
  // Runtimes take the first two axes for a batch and channels.
  const auto comes_early = [&](const Resize::Axis& axis) { return x.layout[axis.axis] < 2; };
  if (x.shape.size() >= op.axes.size() + 2 && std::ranges::any_of(op.axes, comes_early)) {
    std::vector<int> order = passes::identity(x.shape.size());
    std::ranges::stable_partition(order, [&](int axis) {
      return std::ranges::count(op.axes, axis, &Resize::Axis::axis) == 0;
    });
    x = out.held(node.inputs[0], passes::inverse(order));
  }
  Resize stored = plainest(op, x.shape);
  bool has_known_size = true;
  for (Resize::Axis& axis : stored.axes) {
    const Dim from = x.shape[axis.axis];
    has_known_size &= is_static({from, axis.extent});
    for (int factor = 1; factor <= 16 && axis.scale == 0 && stored.coordinates != kAlignCorners;
         ++factor) {
      if (axis.extent == from * factor) axis.scale = factor;
    }
    axis.axis = x.layout[axis.axis];
  }
  // A node takes either scales or sizes, and the axes do not affect each other.
  Shape shape = x.stored_shape();
  for (const bool by_scales : {true, false}) {
    Resize part = stored;
    std::erase_if(part.axes,
                  [&](const Resize::Axis& axis) { return (axis.scale != 0) != by_scales; });
    if (op.coordinates == kTfCropAndResize)
      part.axes = by_scales ? stored.axes : decltype(part.axes){};
    if (part.axes.empty()) continue;
    x.name = has_native_resize(out, part, x) || !has_known_size
                 ? native_resize(out, x.name, shape, part)
                 : resize_by_taps(out, x, part);
    for (const Resize::Axis& axis : part.axes) shape[axis.axis] = axis.extent;
  }
  out.set(node.outputs[0], x.name, x.layout);
}

void emit(Emitter& out, const Node& node, const GridSample& op) {
  constexpr std::array kModes = {"nearest", "linear", "cubic"};
  constexpr std::array kBorders = {"zeros", "border", "reflection"};
  const size_t rank = out.graph().shape(node.inputs[0]).size();
  if (out.opset() < (rank == 4 ? 16 : 20)) {
    fail(ErrorKind::kUnsupported, "a GridSample of {} axes needs opset {}, and no TensorRT takes 5",
         rank, rank == 4 ? 16 : 20);
  }
  const bool has_prefix = out.opset() < 20 && op.interpolation != Interpolation::kNearest;
  const Attributes attributes = {{"mode", text("{}{}", has_prefix ? "bi" : "",
                                               kModes.at(static_cast<size_t>(op.interpolation)))},
                                 {"padding_mode", kBorders.at(static_cast<size_t>(op.border))},
                                 {"align_corners", int64_t{op.align_corners ? 1 : 0}}};
  const Layout layout = channels_first(rank);
  out.set(node.outputs[0],
          out.add("GridSample", {out.held(node.inputs[0], layout).name, out.plain(node.inputs[1])},
                  attributes),
          layout);
}

void emit(Emitter& out, const Node& node, const RoiAlign& op) {
  Attributes attributes = {{"mode", op.maximum ? "max" : "avg"},
                           {"output_height", int64_t{op.height}},
                           {"output_width", int64_t{op.width}},
                           {"sampling_ratio", int64_t{op.samples}},
                           {"spatial_scale", static_cast<float>(op.scale)}};
  if (out.opset() >= 16) {
    attributes.emplace_back("coordinate_transformation_mode",
                            op.half_pixel ? "half_pixel" : "output_half_pixel");
  } else if (op.half_pixel) {
    fail(ErrorKind::kUnsupported, "a RoiAlign that shifts boxes by half a pixel needs opset 16");
  }
  const Layout layout = channels_first(4);
  out.set(node.outputs[0],
          out.add("RoiAlign",
                  {out.held(node.inputs[0], layout).name, out.plain(node.inputs[1]),
                   out.plain(node.inputs[2])},
                  attributes),
          layout);
}

}  // namespace cuboid::exporter
