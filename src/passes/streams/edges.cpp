// Pads that are spelt as a Concat of copies of the first frame.
#include <algorithm>

#include "passes/rewriter.hpp"
#include "passes/streams/rules.hpp"

namespace cuboid::passes::streams {
namespace {

// Whether `part`, seen as frames of `whole`, holds only that one's first.
bool repeats_first_frame(const Graph& graph, ValueId part, ValueId whole, int time) {
  const Node& node = graph.producer(part);
  const Shape& shape = graph.shape(part);
  const auto is_within_time = [&](int axis) {
    return exact_quotient(count_before(shape, axis), count_before(graph.shape(whole), time)) &&
           exact_quotient(count_after(shape, axis), count_after(graph.shape(whole), time));
  };
  if (const auto* slice = node.as<Slice>()) {
    Shape one = graph.shape(whole);
    one[time] = shape.size() == one.size() ? shape[time] : 0;
    return node.inputs[0] == whole && shape == one && one[time].upper_bound() == 1 &&
           std::ranges::all_of(slice->ranges, [](const auto& range) {
             return range.start == 0 && range.step == 1;
           });
  }
  if (node.as<Expand>() != nullptr) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (graph.shape(node.inputs[0])[axis] != shape[axis] && !is_within_time(axis)) return false;
    }
  } else if (const auto* concat = node.as<Concat>()) {
    if (!is_within_time(concat->axis)) return false;
  } else if (node.as<Reshape>() == nullptr) {
    return false;
  }
  return std::ranges::all_of(
      node.inputs, [&](ValueId input) { return repeats_first_frame(graph, input, whole, time); });
}

// concat(x[:1], x[:1], x) == pad(x, 2, edge).
Replacement join_to_pad(Rewriter& edit, const Node& node) {
  const auto* op = node.as<Concat>();
  if (op == nullptr) return {};
  for (auto whole = node.inputs.begin() + 1; whole < node.inputs.end(); ++whole) {
    const auto repeats = [&](ValueId part) {
      return repeats_first_frame(edit.graph(), part, *whole, op->axis);
    };
    if (!std::all_of(node.inputs.begin(), whole, repeats)) continue;
    const Shape none(edit.shape(*whole).size(), 0);
    Pad pad{Pad::Mode::kEdge, none, none};
    for (auto part = node.inputs.begin(); part < whole; ++part)
      pad.before[op->axis] = pad.before[op->axis] + edit.shape(*part)[op->axis];
    std::vector<ValueId> rest(whole, node.inputs.end());
    rest[0] = edit.add(pad, {*whole}, node.origin);
    return {edit.add(*op, rest, node.origin)};
  }
  return {};
}

}  // namespace

Graph with_edges_as_pads(const Graph& graph) {
  int64_t unlimited = INT64_MAX;
  return rewrite(graph, join_to_pad, unlimited);
}

}  // namespace cuboid::passes::streams
