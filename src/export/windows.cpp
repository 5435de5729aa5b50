// Convolutions and pools. Inside this file, tensors are channels-first.
#include <algorithm>
#include <cmath>
#include <utility>

#include "export/emitter.hpp"

namespace cuboid::exporter {
namespace {

struct Image {
  Name name;
  TensorType type;
};

Image image_of(Emitter& out, ValueId value) {
  const Held x = out.held(value, channels_first(out.graph().shape(value).size()));
  return {x.name, {x.type, x.stored_shape()}};
}

Shape result_shape(const Emitter& out, const Node& node) {
  const Shape& shape = out.graph().shape(node.outputs[0]);
  return passes::scattered(shape, channels_first(shape.size()));
}

void set_image(Emitter& out, const Node& node, const Name& name) {
  out.set(node.outputs[0], name, channels_first(out.graph().shape(node.outputs[0]).size()));
}

bool has_static_pads(const Window& window) {
  return std::ranges::all_of(
      window, [](const WindowAxis& axis) { return is_static({axis.pad_before, axis.pad_after}); });
}

bool is_dilated(const Window& window) {
  return std::ranges::any_of(
      window, [](const WindowAxis& axis) { return axis.dilation != 1 && axis.size > 1; });
}

// Writes the window's pads as an op of their own, and takes them off it.
Image with_pads_written(Emitter& out, Image x, Window& window, double fill) {
  Pad pad{.before = {0, 0}, .after = {0, 0}};
  for (WindowAxis& axis : window) {
    pad.before.push_back(std::exchange(axis.pad_before, 0));
    pad.after.push_back(std::exchange(axis.pad_after, 0));
  }
  x.name = padded(out, x.name, x.type, pad, fill);
  for (size_t i = 0; i < pad.before.size(); ++i)
    x.type.shape[i] = x.type.shape[i] + pad.before[i] + pad.after[i];
  return x;
}

Attributes window_attributes(const Window& window) {
  Extents sizes;
  Extents strides;
  Extents dilations;
  Extents pads(2 * window.size());
  for (const WindowAxis& axis : window) {
    pads[sizes.size()] = axis.pad_before.value();
    pads[window.size() + sizes.size()] = axis.pad_after.value();
    sizes.push_back(axis.size);
    strides.push_back(axis.stride);
    dilations.push_back(axis.size > 1 ? axis.dilation : 1);
  }
  Attributes attributes = {{"kernel_shape", sizes}, {"strides", strides}, {"pads", pads}};
  if (is_dilated(window)) attributes.emplace_back("dilations", dilations);
  return attributes;
}

// Weights [channels, filters, taps...] with zeros between their taps, in place of a dilation.
Tensor undilated(const Tensor& weights, Window& window) {
  Extents extents = weights.extents();
  for (size_t i = 0; i < window.size(); ++i) extents[i + 2] = window[i].span();
  Tensor result(weights.type(), extents);
  const Extents strides = row_major_strides(extents);
  for (int64_t i = 0; i < weights.count(); ++i) {
    int64_t rest = i;
    int64_t place = 0;
    for (size_t axis = window.size(); axis-- > 0; rest /= window[axis].size) {
      place += rest % window[axis].size * window[axis].dilation * strides[axis + 2];
    }
    result.set_real(place + (rest * strides[1]), weights.real(i));
  }
  for (WindowAxis& axis : window)
    axis = {axis.span(), axis.stride, 1, axis.pad_before, axis.pad_after};
  return result;
}

// [filters, taps..., channels / groups] as ONNX's [channels, filters / groups, taps...].
Name transposed_weights(Emitter& out, ValueId weights, int64_t groups, Window& window) {
  const Extents extents = evaluate(out.graph().shape(weights), {});
  const Extents grouped = {groups, extents[0] / groups,
                           element_count(std::span(extents).subspan(1, extents.size() - 2)),
                           extents.back()};
  Extents wanted = {groups * extents.back(), grouped[1]};
  wanted.insert(wanted.end(), extents.begin() + 1, extents.end() - 1);
  if (const Tensor* known = out.graph().constant(weights)) {
    const Tensor turned = transposed(known->reshaped(grouped), {0, 3, 1, 2}).reshaped(wanted);
    return out.constant(
        out.target() == Target::kTrt70 && is_dilated(window) ? undilated(turned, window) : turned);
  }
  if (groups == 1) {
    Layout layout = passes::identity(extents.size());
    std::rotate(layout.begin(), layout.begin() + 1, layout.end());
    return out.held(weights, layout).name;
  }
  const Name turned = out.add("Transpose", {out.reshape(out.plain(weights), to_shape(grouped))},
                              {{"perm", Extents{0, 3, 1, 2}}});
  return out.reshape(turned, to_shape(wanted));
}

// The part of a ConvTranspose's pads that the node itself can be given, with its output_padding.
Window native_crop(const Emitter& out, Window window, Extents& output_padding) {
  const bool must_match = out.target() <= Target::kTrt82 && window.size() == 3;
  for (WindowAxis& axis : window) {
    const int64_t before =
        axis.pad_before.is_constant() ? std::max<int64_t>(axis.pad_before.value(), 0) : 0;
    const int64_t after = axis.pad_after.is_constant() ? axis.pad_after.value() : 0;
    output_padding.push_back(after < 0 && -after < axis.stride && !must_match ? -after : 0);
    axis.pad_after = std::max<int64_t>(must_match ? std::min(before, after) : after, 0);
    axis.pad_before = must_match ? axis.pad_after : before;
  }
  return window;
}

// With what a last window overhangs in ceil_mode.
Window with_overhang(Window window, const Shape& from, const Shape& to) {
  for (size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    axis.pad_after = max(axis.pad_after, ((to[i + 2] - 1) * axis.stride) + axis.span() -
                                             from[i + 2] - axis.pad_before);
  }
  return window;
}

bool has_native_pool(const Emitter& out, const Image& x, const Window& window, bool averages) {
  if (!is_float(x.type.element) || window.empty() || window.size() > 3 || !has_static_pads(window))
    return false;
  if (is_dilated(window) && (averages || out.target() != Target::kStandard)) return false;
  return std::ranges::all_of(window, [&](const WindowAxis& axis) {
    const int64_t excess = axis.pad_after.value() - axis.pad_before.value();
    return std::max(axis.pad_before.value(), axis.pad_after.value()) < axis.size &&
           (!averages || out.target() > Target::kTrt82 || excess == 0 || excess == 1);
  });
}

Name native_pool(Emitter& out, const Image& x, const Window& window, bool averages,
                 bool counts_pads) {
  Attributes attributes = window_attributes(window);
  if (averages) attributes.emplace_back("count_include_pad", int64_t{counts_pads ? 1 : 0});
  return out.add(averages ? "AveragePool" : "MaxPool", {x.name}, attributes);
}

// A maximum, or a mean that counts every tap, with the pads written out if they must be. What no
// pool can do is done an axis at a time, with a slice for each tap.
Name pooled(Emitter& out, Image x, Window window, const Shape& result, bool averages) {
  if (has_native_pool(out, x, window, averages)) return native_pool(out, x, window, averages, true);
  x = with_pads_written(out, std::move(x), window, averages ? 0 : -HUGE_VAL);
  if (has_native_pool(out, x, window, averages)) return native_pool(out, x, window, averages, true);
  for (int i = 0; i < std::ssize(window); ++i) {
    Name total;
    for (int64_t tap = 0; tap < window[i].size; ++tap) {
      const Name part = sliced(out, x.name, x.type.shape, i + 2,
                               {tap * window[i].dilation, result[i + 2], window[i].stride});
      total = tap == 0 ? part
                       : (averages ? out.add("Add", {total, part})
                                   : out.extreme(true, total, part, x.type.element));
    }
    x.name = total;
    x.type.shape[i + 2] = result[i + 2];
  }
  return averages
             ? out.add("Div",
                       {x.name, out.scalar(static_cast<double>(tap_count(window)), x.type.element)})
             : x.name;
}

}  // namespace

void emit(Emitter& out, const Node& node, const Conv& op) {
  Image x = image_of(out, node.inputs[0]);
  const Name weights = image_of(out, node.inputs[1]).name;
  if (op.window.empty()) {
    if (op.groups != 1)
      fail(ErrorKind::kUnsupported, "ONNX has no grouped product without spatial axes");
    return set_image(out, node, out.add("MatMul", {x.name, out.held(node.inputs[1], {1, 0}).name}));
  }
  Window window = op.window;
  if (!has_static_pads(window)) x = with_pads_written(out, std::move(x), window, 0);
  Attributes attributes = window_attributes(window);
  attributes.emplace_back("group", op.groups);
  set_image(out, node, out.add("Conv", {x.name, weights}, attributes));
}

void emit(Emitter& out, const Node& node, const ConvTranspose& op) {
  if (op.window.empty()) return emit(out, node, Conv{op.window, op.groups});
  Image x = image_of(out, node.inputs[0]);
  Extents output_padding;
  Window native = native_crop(out, op.window, output_padding);
  const Name weights = transposed_weights(out, node.inputs[1], op.groups, native);
  Attributes attributes = window_attributes(native);
  attributes.insert(attributes.end(), {{"group", op.groups}, {"output_padding", output_padding}});
  x.name = out.add("ConvTranspose", {x.name, weights}, attributes);

  // What is left of a pad grows the result if it is negative, and else crops it.
  const Shape result = result_shape(out, node);
  x.type.shape[1] = result[1];
  Window growth = native;
  std::vector<Slice::Range> kept = {{0, result[0]}, {0, result[1]}};
  for (size_t i = 0; i < native.size(); ++i) {
    const Dim before = op.window[i].pad_before - native[i].pad_before;
    const Dim after = op.window[i].pad_after - native[i].pad_after + output_padding[i];
    x.type.shape[i + 2] = result[i + 2] + before + after;
    growth[i].pad_before = max(-before, 0);
    growth[i].pad_after = max(-after, 0);
    kept.push_back({max(before, 0), result[i + 2]});
  }
  x = with_pads_written(out, std::move(x), growth, 0);
  set_image(out, node, sliced(out, x.name, x.type.shape, kept));
}

void emit(Emitter& out, const Node& node, const Pool& op) {
  Image x = image_of(out, node.inputs[0]);
  const Shape result = result_shape(out, node);
  const bool averages = op.kind != Pool::Kind::kMax;
  Window window = op.window;
  const auto whole = [&] {
    return op.ceil_mode ? with_overhang(window, x.type.shape, result) : window;
  };
  // Afterwards, either every pad counts as a zero, or none counts.
  const bool counts_all = op.kind == Pool::Kind::kSum || !has_padding(whole()) ||
                          (averages && op.pads_are_zeros && whole() == window);
  if (op.pads_are_zeros && !counts_all) x = with_pads_written(out, std::move(x), window, 0);
  window = whole();

  if (averages && !counts_all && has_native_pool(out, x, window, true)) {
    return set_image(out, node, native_pool(out, x, window, true, false));
  }
  Name y = pooled(out, x, window, result, averages);
  if (op.kind == Pool::Kind::kSum) {
    y = out.add("Mul", {y, out.scalar(static_cast<double>(tap_count(window)), x.type.element)});
  } else if (averages && !counts_all) {
    x.type.shape[0] = x.type.shape[1] = 1;
    x.name = filled(out, x.type.shape, out.scalar(1, x.type.element));
    y = out.add("Div", {y, pooled(out, x, window, result, true)});  // the share of taps that count
  }
  set_image(out, node, y);
}

void emit(Emitter& out, const Node& node, const PoolIndices& op) {
  const Image x = image_of(out, node.inputs[0]);
  if (!has_static_pads(op.window))
    fail(ErrorKind::kUnsupported, "the pads of these indices depend on the input; give --shape");
  Attributes attributes = window_attributes(op.window);
  if (op.ceil_mode) attributes.emplace_back("ceil_mode", int64_t{1});
  // ONNX counts through the batch and the channels too.
  const Name flat = out.add("MaxPool", {x.name}, attributes, 2)[1];
  const Name voxels =
      out.dims({element_count(Shape(x.type.shape.begin() + 2, x.type.shape.end()))});
  set_image(out, node,
            out.add("Sub", {flat, out.add("Mul", {out.add("Div", {flat, voxels}), voxels})}));
}

}  // namespace cuboid::exporter
