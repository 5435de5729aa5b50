// The ops that move elements.
#include <algorithm>
#include <array>

#include "export/emitter.hpp"
#include "reference/padding.hpp"

namespace cuboid::exporter {
namespace {

using passes::scattered;

bool has_native_pad(const Emitter& out, const TensorType& type, const Pad& op,
                    bool fills_with_zero) {
  if (!is_float(type.element) || op.mode == Pad::Mode::kSymmetric || op.mode == Pad::Mode::kWrap)
    return false;
  const bool is_old = out.target() < Target::kTrt82;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Dim widest = max(op.before[axis], op.after[axis]);
    if (widest != 0 && is_old && (axis + 2 < type.rank() || !widest.is_constant())) return false;
    // ONNX reflects only once.
    if (op.mode == Pad::Mode::kReflect && widest != 0 &&
        (type.shape[axis] - widest).upper_bound().value_or(1) < 1)
      return false;
  }
  if (!is_old) return true;
  // 7.0 reads only the attributes that opset 11 no longer has.
  return op.mode == Pad::Mode::kConstant && fills_with_zero &&
         (out.target() == Target::kTrt72 || (out.target() == Target::kTrt51 && type.rank() == 4));
}

Name native_pad(Emitter& out, const Name& x, const Pad& op, const Name& fill) {
  constexpr std::array kModes = {"constant", "reflect", "edge"};
  Shape amounts = op.before;
  amounts.insert(amounts.end(), op.after.begin(), op.after.end());
  if (out.opset() < 11) return out.add("Pad", {x}, {{"pads", evaluate(amounts, {})}});
  std::vector<Name> inputs = {x, out.dims(amounts)};
  if (op.mode == Pad::Mode::kConstant) inputs.push_back(fill);
  return out.add("Pad", inputs, {{"mode", kModes.at(static_cast<size_t>(op.mode))}});
}

// Which element each place of a padded axis shows.
Name border_indices(Emitter& out, Pad::Mode mode, const Dim& extent, const Dim& before,
                    const Dim& after) {
  const Dim count = before + extent + after;
  if (is_static({extent, before, after})) {
    Shape indices;
    for (int64_t i = 0; i < count.value(); ++i)
      indices.emplace_back(reference::padded_source(mode, i - before.value(), extent.value()));
    return out.dims(indices);
  }
  const auto number = [&](const Dim& value) { return out.dims({value}); };
  if (mode == Pad::Mode::kEdge) {
    const Name from_zero = out.extreme(true, iota(out, -before, count), number(0), DType::kI64);
    return out.extreme(false, from_zero, number(extent - 1), DType::kI64);
  }
  const Dim period = mode == Pad::Mode::kWrap
                         ? extent
                         : (mode == Pad::Mode::kReflect ? max((2 * extent) - 2, 1) : 2 * extent);
  const Name steps =
      iota(out, before * (period - 1), count);  // as from -before, but never negative
  Name phase = out.add(
      "Sub", {steps, out.add("Mul", {out.add("Div", {steps, number(period)}), number(period)})});
  if (mode == Pad::Mode::kWrap) return phase;
  const Name back =
      out.add("Sub", {number(mode == Pad::Mode::kReflect ? period : period - 1), phase});
  return out.extreme(false, phase, back, DType::kI64);
}

// A fill that is known becomes a Concat with constants, which every parser takes.
Name pad_with(Emitter& out, Name x, const TensorType& type, const Pad& op,
              std::optional<double> known, const Name& computed) {
  if (std::ranges::count(op.before, Dim(0)) + std::ranges::count(op.after, Dim(0)) ==
      2 * std::ssize(op.before))
    return x;
  const auto fill = [&] { return known ? out.scalar(*known, type.element) : computed; };
  if (has_native_pad(out, type, op, known == 0)) {
    return native_pad(out, x, op,
                      op.mode == Pad::Mode::kConstant && out.opset() >= 11 ? fill() : "");
  }
  Shape shape = type.shape;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Dim& before = op.before[axis];
    const Dim& after = op.after[axis];
    if (before == 0 && after == 0) continue;
    const auto slab = [&](const Dim& width) {
      Shape own = shape;
      own[axis] = width;
      if (out.knows("Expand") || !known || !is_static(own)) return filled(out, own, fill());
      const Extents extents = evaluate(own, {});
      return out.constant(
          Tensor::of_reals(type.element, extents, std::vector(element_count(extents), *known)));
    };
    if (op.mode == Pad::Mode::kConstant) {
      std::vector<Name> parts = {x};
      if (before != 0) parts.insert(parts.begin(), slab(before));
      if (after != 0) parts.push_back(slab(after));
      x = out.add("Concat", parts, {{"axis", int64_t{axis}}});
    } else {
      x = out.add("Gather", {x, border_indices(out, op.mode, shape[axis], before, after)},
                  {{"axis", int64_t{axis}}});
    }
    shape[axis] = before + shape[axis] + after;
  }
  return x;
}

Name expanded(Emitter& out, ValueId value, const Shape& shape) {
  return out.graph().shape(value) == shape ? out.plain(value)
                                           : out.add("Expand", {out.plain(value), out.dims(shape)});
}

Name as_indices(Emitter& out, const Name& name, DType type) {
  return type == DType::kI32 || type == DType::kI64 ? name : out.cast(name, DType::kI64);
}

}  // namespace

Name sliced(Emitter& out, const Name& x, const Shape& shape,
            const std::vector<Slice::Range>& ranges) {
  Shape starts;
  Shape ends;
  Extents axes;
  Extents steps;
  for (int axis = 0; axis < std::ssize(ranges); ++axis) {
    const auto& [start, count, step] = ranges[axis];
    if (start == 0 && count == shape[axis] && step == 1) continue;
    const Dim end = start + (count * step) - (step > 0 && count != 0 ? step - 1 : 0);
    starts.push_back(start);
    // ONNX counts a negative end from the back, so a backward slice's is given that way.
    ends.push_back(step > 0 ? max(end, 0) : max(end, -1) - shape[axis]);
    axes.push_back(axis);
    steps.push_back(step);
  }
  if (axes.empty()) return x;
  if (out.opset() >= 10) {
    return out.add("Slice", {x, out.dims(starts), out.dims(ends), out.dims(to_shape(axes)),
                             out.dims(to_shape(steps))});
  }
  if (!is_static(starts) || !is_static(ends))
    fail(ErrorKind::kUnsupported, "opset 9 has no slices of open extents; give --shape");
  if (std::ranges::count(steps, 1) == std::ssize(steps)) {
    return out.add(
        "Slice", {x},
        {{"starts", evaluate(starts, {})}, {"ends", evaluate(ends, {})}, {"axes", axes}});
  }
  Name result = x;
  for (const int64_t axis : axes) {
    Shape indices;
    for (int64_t i = 0; i < ranges[axis].count.value(); ++i)
      indices.push_back(ranges[axis].start + (i * ranges[axis].step));
    result = out.add("Gather", {result, out.dims(indices)}, {{"axis", axis}});
  }
  return result;
}

Name sliced(Emitter& out, const Name& x, const Shape& shape, int axis, const Slice::Range& range) {
  std::vector<Slice::Range> ranges;
  for (const Dim& extent : shape) ranges.push_back({0, extent});
  ranges[axis] = range;
  return sliced(out, x, shape, ranges);
}

Name padded(Emitter& out, const Name& x, const TensorType& type, const Pad& op, double fill) {
  return pad_with(out, x, type, op, fill, "");
}

Name filled(Emitter& out, const Shape& shape, const Name& scalar) {
  return out.add("Expand", {scalar, out.dims(shape)});
}

Name iota(Emitter& out, const Dim& start, const Dim& count) {
  const auto number = [&](const Dim& value) {
    return value.is_constant() ? out.scalar(static_cast<double>(value.value()), DType::kI64)
                               : out.reshape(out.dims({value}), {});
  };
  if (out.opset() < 11) fail(ErrorKind::kUnsupported, "opset 9 has no Range; give --shape");
  return out.add("Range", {number(start), number(start + count), number(1)});
}

void emit(Emitter& out, const Node& node, const Reshape& /*op*/) {
  const Shape& shape = out.graph().shape(node.outputs[0]);
  const Held x = out.held(node.inputs[0]);
  if (const auto layout = passes::layout_after_reshape(x.shape, x.layout, shape)) {
    return out.set(node.outputs[0], out.reshape(x.name, scattered(shape, *layout)), *layout);
  }
  out.set(node.outputs[0], out.reshape(out.plain(node.inputs[0]), shape));
}

void emit(Emitter& out, const Node& node, const Slice& op) {
  const Held x = out.held(node.inputs[0]);
  out.set(node.outputs[0], sliced(out, x.name, x.stored_shape(), scattered(op.ranges, x.layout)),
          x.layout);
}

void emit(Emitter& out, const Node& node, const Concat& op) {
  const auto computed = std::ranges::find_if(
      node.inputs, [&](ValueId input) { return out.graph().constant(input) == nullptr; });
  const Layout layout = out.held(computed == node.inputs.end() ? node.inputs[0] : *computed).layout;
  std::vector<Name> parts;
  for (const ValueId input : node.inputs) parts.push_back(out.held(input, layout).name);
  out.set(node.outputs[0], out.add("Concat", parts, {{"axis", int64_t{layout[op.axis]}}}), layout);
}

void emit(Emitter& out, const Node& node, const Pad& op) {
  const Held x = out.held(node.inputs[0]);
  std::optional<double> known = 0;
  if (op.mode == Pad::Mode::kConstant) {
    const Tensor* fill = out.graph().constant(node.inputs[1]);
    known = fill != nullptr ? std::optional(fill->real(0)) : std::nullopt;
  }
  const Pad stored = {op.mode, scattered(op.before, x.layout), scattered(op.after, x.layout)};
  out.set(node.outputs[0],
          pad_with(out, x.name, {x.type, x.stored_shape()}, stored, known,
                   known ? "" : out.plain(node.inputs[1])),
          x.layout);
}

void emit(Emitter& out, const Node& node, const Expand& /*op*/) {
  const Held x = out.held(node.inputs[0]);
  const Shape shape = scattered(out.graph().shape(node.outputs[0]), x.layout);
  out.set(node.outputs[0], out.add("Expand", {x.name, out.dims(shape)}), x.layout);
}

void emit(Emitter& out, const Node& node, const Gather& op) {
  const Graph& graph = out.graph();
  const ValueId indices = node.inputs[1];
  const DType index_type = graph.type(indices).element;
  const Dim count = graph.shape(indices)[op.axis];
  if (element_count(graph.shape(indices)) == count) {
    const Held x = out.held(node.inputs[0]);
    const Tensor* known = graph.constant(indices);
    const Name list = known != nullptr ? out.constant(known->reshaped({known->count()}))
                                       : out.reshape(out.plain(indices), {count});
    const Attributes axis = {{"axis", int64_t{x.layout[op.axis]}}};
    return out.set(node.outputs[0],
                   out.add("Gather", {x.name, as_indices(out, list, index_type)}, axis), x.layout);
  }
  if (out.opset() < 11) fail(ErrorKind::kUnsupported, "opset 9 has no GatherElements");
  Shape data_shape = graph.shape(node.outputs[0]);
  data_shape[op.axis] = graph.shape(node.inputs[0])[op.axis];
  const Name places =
      as_indices(out, expanded(out, indices, graph.shape(node.outputs[0])), index_type);
  out.set(node.outputs[0],
          out.add("GatherElements", {expanded(out, node.inputs[0], data_shape), places},
                  {{"axis", int64_t{op.axis}}}));
}

void emit(Emitter& out, const Node& node, const Scatter& op) {
  constexpr auto kReductions = std::to_array<std::pair<const char*, int>>(
      {{"none", 11}, {"add", 16}, {"mul", 16}, {"max", 18}, {"min", 18}});
  const auto [reduction, first_opset] = kReductions.at(static_cast<size_t>(op.combine));
  if (out.opset() < first_opset)
    fail(ErrorKind::kUnsupported, "this scatter needs opset {}", first_opset);
  Attributes attributes = {{"axis", int64_t{op.axis}}};
  if (op.combine != Scatter::Combine::kReplace) attributes.emplace_back("reduction", reduction);
  const Name places =
      as_indices(out, expanded(out, node.inputs[1], out.graph().shape(node.inputs[2])),
                 out.graph().type(node.inputs[1]).element);
  out.set(node.outputs[0],
          out.add("ScatterElements", {out.plain(node.inputs[0]), places, out.plain(node.inputs[2])},
                  attributes));
}

}  // namespace cuboid::exporter
