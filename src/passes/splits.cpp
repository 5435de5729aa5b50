#include "passes/splits.hpp"

#include <algorithm>

#include "passes/spelled_norms.hpp"

namespace cuboid::passes {
namespace {

// Along the split axis, and counted in what the same work gives on the whole tensor.
struct Piece {
  int64_t start = 0;
  int64_t first_right = 0;  // near a cut, a convolution has seen zeros in place of neighbours
  int64_t end_right = 0;
};

struct Step {
  Node node;
  size_t input = 0;  // the one that is in pieces
};

struct Whole {
  ValueId source = 0;
  std::vector<Step> steps;
  int64_t extent = 0;
  std::vector<Piece> pieces;
};

bool are_same(const Graph& graph, ValueId a, ValueId b) {
  const Tensor* first = graph.constant(a);
  const Tensor* second = graph.constant(b);
  return a == b || (first != nullptr && second != nullptr && graph.type(a) == graph.type(b) &&
                    first->bytes().chars() == second->bytes().chars());
}

// Only of the ops that can work in pieces.
bool do_the_same(const Node& a, const Node& b) {
  if (a.op.index() != b.op.index() || a.inputs.size() != b.inputs.size() ||
      a.origin.precision != b.origin.precision || !b.epilogue.expr.empty())
    return false;
  if (const auto* op = a.as<Map>()) return op->expr == b.as<Map>()->expr;
  if (const auto* op = a.as<Transpose>()) return op->permutation == b.as<Transpose>()->permutation;
  if (const auto* op = a.as<Conv>())
    return op->window == b.as<Conv>()->window && op->groups == b.as<Conv>()->groups;
  const auto* op = a.as<Norm>();
  return op != nullptr && !op->channel_axis && !b.as<Norm>()->channel_axis &&
         op->axes == b.as<Norm>()->axes && op->epsilon == b.as<Norm>()->epsilon;
}

// Where a Slice that cuts only `axis` starts.
std::optional<int64_t> cut_at(const Graph& graph, const Node& node, int axis) {
  const auto* slice = node.as<Slice>();
  if (slice == nullptr) return std::nullopt;
  for (int i = 0; i < std::ssize(slice->ranges); ++i) {
    const Slice::Range& range = slice->ranges[i];
    const bool is_plain = i == axis ? range.start.is_constant() && range.count.is_constant()
                                    : range.count == graph.shape(node.inputs[0])[i];
    if (range.step != 1 || !is_plain) return std::nullopt;
  }
  return slice->ranges[axis].start.value();
}

bool convolve(Whole& whole, const WindowAxis& along) {
  const auto is_plain = [](const Dim& pad) { return pad.is_constant() && pad.value() >= 0; };
  if (along.stride != 1 || !is_plain(along.pad_before) || !is_plain(along.pad_after)) return false;
  const int64_t before = along.pad_before.value();
  const int64_t lost = along.span() - 1 - before;
  const int64_t extent = whole.extent - lost + along.pad_after.value();
  for (Piece& piece : whole.pieces) {
    if (piece.first_right > 0) piece.first_right += before;
    piece.end_right = piece.end_right == whole.extent ? extent : piece.end_right - lost;
  }
  whole.extent = extent;
  return true;
}

class Tracer {
 public:
  explicit Tracer(const Rewriter& edit) : edit_(edit), graph_(edit.graph()) {}

  std::optional<Whole> whole_of(const std::vector<ValueId>& values, int axis) {
    constexpr int kMostSteps = 16;
    if (std::ranges::count(values, values[0]) == std::ssize(values)) {
      const Dim& extent = graph_.shape(values[0])[axis];
      if (!extent.is_constant()) return std::nullopt;
      return Whole{.source = values[0],
                   .extent = extent.value(),
                   .pieces = std::vector(values.size(), Piece{.end_right = extent.value()})};
    }
    if (++steps_ > kMostSteps) return std::nullopt;
    const auto is_cut = [&](ValueId value) {
      return cut_at(graph_, graph_.producer(value), axis).has_value();
    };
    return std::ranges::any_of(values, is_cut) ? through_slices(values, axis)
                                               : through_op(values, axis);
  }

 private:
  std::optional<Whole> through_slices(const std::vector<ValueId>& values, int axis) {
    std::vector<ValueId> inputs = values;
    for (ValueId& input : inputs) {
      if (cut_at(graph_, graph_.producer(input), axis)) input = graph_.producer(input).inputs[0];
    }
    std::optional<Whole> whole = whole_of(inputs, axis);
    for (size_t i = 0; whole && i < values.size(); ++i) {
      if (inputs[i] == values[i]) continue;
      Piece& piece = whole->pieces[i];
      piece.start += *cut_at(graph_, graph_.producer(values[i]), axis);
      piece.first_right = std::max(piece.first_right, piece.start);
      piece.end_right =
          std::min(piece.end_right, piece.start + graph_.shape(values[i])[axis].value());
    }
    return whole;
  }

  // The one input in which the values' producers differ, if nothing else needs those.
  std::optional<size_t> split_input(const std::vector<ValueId>& values) const {
    const Node& first = graph_.producer(values[0]);
    std::optional<size_t> found;
    for (const ValueId value : values) {
      const Node& node = graph_.producer(value);
      if (edit_.uses(value) != 1 || !do_the_same(first, node)) return std::nullopt;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (are_same(graph_, first.inputs[i], node.inputs[i])) continue;
        if (found.value_or(i) != i) return std::nullopt;
        found = i;
      }
    }
    return found;
  }

  bool keeps_apart(const Step& step, int axis) const {
    const Node& node = step.node;
    for (size_t i = 0; node.as<Map>() != nullptr && i < node.inputs.size(); ++i) {
      if (i != step.input && graph_.shape(node.inputs[i])[axis] != 1) return false;
    }
    if (const auto* norm = node.as<Norm>()) return std::ranges::count(norm->axes, axis) == 0;
    const auto* conv = node.as<Conv>();
    return conv == nullptr || (step.input == 0 && axis <= std::ssize(conv->window));
  }

  std::optional<Whole> through_op(const std::vector<ValueId>& values, int axis) {
    const std::optional<size_t> input = split_input(values);
    if (!input) return std::nullopt;
    Step step{graph_.producer(values[0]), *input};
    if (!keeps_apart(step, axis)) return std::nullopt;
    std::vector<ValueId> inputs;
    for (const ValueId value : values) {
      inputs.push_back(graph_.producer(value).inputs[*input]);
      step.node.origin.merge(graph_.producer(value).origin);
    }
    const auto* transpose = step.node.as<Transpose>();
    std::optional<Whole> whole =
        whole_of(inputs, transpose != nullptr ? transpose->permutation[axis] : axis);
    const auto* conv = step.node.as<Conv>();
    if (!whole || (conv != nullptr && axis > 0 && !convolve(*whole, conv->window[axis - 1])))
      return std::nullopt;
    whole->steps.push_back(std::move(step));
    return whole;
  }

  const Rewriter& edit_;
  const Graph& graph_;
  int steps_ = 0;
};

}  // namespace

Replacement rejoin_splits(Rewriter& edit, const Node& node) {
  const auto* concat = node.as<Concat>();
  if (concat == nullptr || node.inputs.size() < 2) return {};
  std::optional<Whole> whole = Tracer(edit).whole_of(node.inputs, concat->axis);
  if (!whole) return {};
  const int64_t start = whole->pieces[0].start;
  int64_t end = start;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Piece& piece = whole->pieces[i];
    if (piece.start != end || piece.first_right > end) return {};
    end += edit.shape(node.inputs[i])[concat->axis].value();
    if (piece.end_right < end) return {};
  }
  // Work on the whole must not be much more than that on the pieces.
  if (4 * (end - start) < 3 * whole->extent) return {};

  ValueId value = whole->source;
  for (Step& step : whole->steps) {
    step.node.inputs[step.input] = value;
    const auto* norm = step.node.as<Norm>();
    value = norm != nullptr ? add_norm(edit, value, *norm, step.node.origin)
                            : edit.add(step.node.op, step.node.inputs, step.node.origin);
  }
  if (end - start == whole->extent) return {value};
  Slice slice;
  for (const Dim& extent : edit.shape(value)) slice.ranges.push_back({0, extent});
  slice.ranges[concat->axis] = {start, end - start};
  return {edit.add(slice, {value}, node.origin)};
}

}  // namespace cuboid::passes
