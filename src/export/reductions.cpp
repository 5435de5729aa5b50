// Products, reductions and norms.
#include <algorithm>
#include <array>

#include "export/emitter.hpp"

namespace cuboid::exporter {
namespace {

Name reduced(Emitter& out, Reduce::Kind kind, const Name& x, const Extents& axes) {
  constexpr std::array kOps = {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"};
  const char* op = kOps.at(static_cast<size_t>(kind));
  if (axes.empty()) return x;  // to ONNX, no axes would mean all
  if (out.opset() >= (kind == Reduce::Kind::kSum ? 13 : 18))
    return out.add(op, {x, out.dims(to_shape(axes))});
  return out.add(op, {x}, {{"axes", axes}});
}

// Runtimes reduce and rank few kinds of integers.
Held widened(Emitter& out, Held x) {
  if (size_bytes(x.type) < 4) x.name = out.cast(x.name, DType::kI32);
  return x;
}

Name narrowed(Emitter& out, const Name& x, DType type) {
  if (type == DType::kBool) return out.add("Greater", {x, out.scalar(0, DType::kI32)});
  return size_bytes(type) < 4 ? out.cast(x, type) : x;
}

Name normalised(Emitter& out, const Name& x, DType type, const Extents& axes, double epsilon) {
  const Name centred =
      out.add("Sub", {x, axes.empty() ? x : reduced(out, Reduce::Kind::kMean, x, axes)});
  const Name variance = reduced(out, Reduce::Kind::kMean, out.add("Mul", {centred, centred}), axes);
  return out.add(
      "Div", {centred, out.add("Sqrt", {out.add("Add", {variance, out.scalar(epsilon, type)})})});
}

}  // namespace

void emit(Emitter& out, const Node& node, const MatMul& /*op*/) {
  out.set(node.outputs[0],
          out.add("MatMul", {out.plain(node.inputs[0]), out.plain(node.inputs[1])}));
}

void emit(Emitter& out, const Node& node, const Reduce& op) {
  const Held x = widened(out, out.held(node.inputs[0]));
  out.set(node.outputs[0],
          narrowed(out, reduced(out, op.kind, x.name, x.stored_axes(op.axes)), x.type), x.layout);
}

void emit(Emitter& out, const Node& node, const ArgReduce& op) {
  Held x = widened(out, out.held(node.inputs[0]));
  const Dim extent = x.shape[op.axis];
  const int axis = x.layout[op.axis];
  // The last of some ties is the first from the other end.
  if (op.last_of_ties)
    x.name = sliced(out, x.name, x.stored_shape(), axis, {extent - 1, extent, -1});
  const Name found = out.add(op.largest ? "ArgMax" : "ArgMin", {x.name}, {{"axis", int64_t{axis}}});
  out.set(node.outputs[0],
          op.last_of_ties ? out.add("Sub", {out.dims({extent - 1}), found}) : found, x.layout);
}

void emit(Emitter& out, const Node& node, const Norm& op) {
  const Held x = out.held(node.inputs[0]);
  const Shape stored = x.stored_shape();
  const int64_t rank = std::ssize(stored);
  Extents axes = x.stored_axes(op.axes);
  if (op.channel_axis && op.group_size > 1) {
    const int channel = x.layout[*op.channel_axis];
    Shape grouped = stored;
    grouped[channel] = floor_div(stored[channel], op.group_size);
    grouped.insert(grouped.begin() + channel + 1, op.group_size);
    for (int64_t& axis : axes) axis += axis > channel ? 1 : 0;
    axes.insert(std::ranges::upper_bound(axes, channel), channel + 1);
    const Name result = normalised(out, out.reshape(x.name, grouped), x.type, axes, op.epsilon);
    return out.set(node.outputs[0], out.reshape(result, stored), x.layout);
  }
  const bool is_trailing =
      !axes.empty() && axes[0] == rank - std::ssize(axes) && x.type == DType::kF32;
  const Attributes epsilon = {{"epsilon", static_cast<float>(op.epsilon)}};
  const auto all = [&](double value, const Dim& count) {
    return out.constant(
        Tensor::of_reals(x.type, {count.value()}, std::vector(count.value(), value)));
  };
  Name result;
  if (is_trailing && axes[0] == 2 && rank >= 4 && rank <= 5 && stored[1].is_constant() &&
      out.target() >= Target::kTrt82) {
    result =
        out.add("InstanceNormalization", {x.name, all(1, stored[1]), all(0, stored[1])}, epsilon);
  } else if (is_trailing && axes.size() == 1 && stored.back().is_constant() && out.opset() >= 17) {
    result = out.add("LayerNormalization", {x.name, all(1, stored.back()), all(0, stored.back())},
                     epsilon);
  } else {
    result = normalised(out, x.name, x.type, axes, op.epsilon);
  }
  out.set(node.outputs[0], result, x.layout);
}

void emit(Emitter& out, const Node& node, const Softmax& op) {
  Held x = out.held(node.inputs[0]);
  if (out.opset() < 13) {  // it then joins its axis with all that follow
    Layout layout = x.layout;
    std::swap(layout[op.axis], *std::ranges::max_element(layout));
    x = out.held(node.inputs[0], layout);
  }
  out.set(node.outputs[0],
          out.add(op.logarithm ? "LogSoftmax" : "Softmax", {x.name},
                  {{"axis", int64_t{x.layout[op.axis]}}}),
          x.layout);
}

void emit(Emitter& out, const Node& node, const Cumulate& op) {
  Held x = widened(out, out.held(node.inputs[0]));
  const int axis = x.layout[op.axis];
  const bool sums = op.kind == Cumulate::Kind::kSum;
  if (sums && out.knows("CumSum")) {
    const Attributes attributes = {{"exclusive", int64_t{op.exclusive ? 1 : 0}},
                                   {"reverse", int64_t{op.reverse ? 1 : 0}}};
    return out.set(
        node.outputs[0],
        narrowed(out, out.add("CumSum", {x.name, out.scalar(axis, DType::kI64)}, attributes),
                 x.type),
        x.layout);
  }
  const Dim extent = x.shape[op.axis];
  if (!extent.is_constant())
    fail(ErrorKind::kUnsupported,
         "this running total can be written only for a known size; give --shape");
  // Each round joins an element with the one twice as far away as the last did.
  const auto shifted = [&](int64_t places) {
    Pad pad{.before = Shape(x.shape.size()), .after = Shape(x.shape.size())};
    (op.reverse ? pad.after : pad.before)[axis] = places;
    TensorType type = {size_bytes(x.type) < 4 ? DType::kI32 : x.type, x.stored_shape()};
    const Name longer = padded(out, x.name, type, pad, sums ? 0 : 1);
    type.shape[axis] = extent + places;
    return sliced(out, longer, type.shape, axis, {op.reverse ? places : 0, extent});
  };
  if (op.exclusive) x.name = shifted(1);
  for (int64_t places = 1; places < extent.value(); places *= 2)
    x.name = out.add(sums ? "Add" : "Mul", {x.name, shifted(places)});
  out.set(node.outputs[0], narrowed(out, x.name, x.type), x.layout);
}

void emit(Emitter& out, const Node& node, const TopK& op) {
  const Held x = widened(out, out.held(node.inputs[0]));
  Attributes attributes = {{"axis", int64_t{x.layout[op.axis]}}};
  std::vector<Name> inputs = {x.name};
  if (out.opset() >= 11) {
    attributes.emplace_back("largest", int64_t{op.largest ? 1 : 0});
    inputs.push_back(out.dims({op.k}));
  } else if (op.largest && op.k.is_constant()) {
    attributes.emplace_back("k", op.k.value());
  } else {
    fail(ErrorKind::kUnsupported, "opset 9 finds only a fixed number of the largest");
  }
  const std::vector<Name> results = out.add("TopK", inputs, attributes, 2);
  out.set(node.outputs[0], narrowed(out, results[0], x.type), x.layout);
  out.set(node.outputs[1], results[1], x.layout);
}

}  // namespace cuboid::exporter
