// Most ops can work on a tensor in any layout. Each is given the layout that costs the least
// movement, and is followed by a Transpose back. That Transpose merges into what the next op asks
// for, and so travels on until it cancels, or an op or an output needs it.
#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "ir/op_traits.hpp"
#include "ir/quantised.hpp"
#include "passes/rules.hpp"

namespace cuboid::passes {
namespace {

// Rewrites an op's attributes for inputs stored in `layout`. False for an op with a fixed layout.
struct Relayout {
  const Layout& layout;

  template <typename T>
  bool operator()(T& /*op*/) const {
    return false;
  }

  bool operator()(Map& /*op*/) const { return true; }
  bool operator()(Concat& op) const { return move(op.axis); }
  bool operator()(ArgReduce& op) const { return move(op.axis); }
  bool operator()(Softmax& op) const { return move(op.axis); }
  bool operator()(Cumulate& op) const { return move(op.axis); }
  bool operator()(TopK& op) const { return move(op.axis); }
  bool operator()(Gather& op) const { return move(op.axis); }
  bool operator()(Scatter& op) const { return move(op.axis); }
  bool operator()(Reduce& op) const { return move_all(op.axes); }
  bool operator()(Slice& op) const { return reorder(op.ranges); }
  bool operator()(Expand& op) const { return reorder(op.shape); }
  bool operator()(Pad& op) const { return reorder(op.before) && reorder(op.after); }
  bool operator()(Norm& op) const {
    if (op.channel_axis) move(*op.channel_axis);
    return move_all(op.axes);
  }
  bool operator()(Resize& op) const {
    for (Resize::Axis& axis : op.axes) move(axis.axis);
    std::sort(op.axes.begin(), op.axes.end(),
              [](const Resize::Axis& a, const Resize::Axis& b) { return a.axis < b.axis; });
    return true;
  }

  bool move(int& axis) const {
    axis = layout[axis];
    return true;
  }
  bool move_all(std::vector<int>& axes) const {
    axes = gathered(layout, axes);
    std::sort(axes.begin(), axes.end());
    return true;
  }
  template <typename T>
  bool reorder(std::vector<T>& per_axis) const {
    per_axis = scattered(per_axis, layout);
    return true;
  }
};

std::optional<Op> in_layout(Op op, const Layout& layout) {
  if (!std::visit(Relayout{layout}, op)) return std::nullopt;
  return op;
}

// All but a Pad's fill.
std::span<const ValueId> laid_out_inputs(const Node& node) {
  return {node.inputs.data(), node.as<Pad>() != nullptr ? 1 : node.inputs.size()};
}

bool takes_any_layout(const Graph& graph, const Node& node) {
  const TensorType& result = graph.type(node.outputs[0]);
  // A half tensor is only ever read or written by a Map, never transposed.
  const auto holds_half = [&](ValueId value) { return is_half(graph.type(value).element); };
  return !is_half(result.element) && node.epilogue.expr.empty() &&
         std::none_of(node.inputs.begin(), node.inputs.end(), holds_half) &&
         in_layout(node.op, identity(result.shape.size())).has_value();
}

// A layout says nothing about where an axis of extent 1 belongs.
bool layout_covers(const Shape& result, const Shape& input) {
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (result[axis] == 1 && input[axis] != 1) return false;
  }
  return true;
}

// Per value, the layout in which a window op further on needs it.
std::vector<std::optional<Layout>> find_wishes(const Graph& graph) {
  std::vector<std::optional<Layout>> wishes(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (has_role(*node, kChannelsLast)) {
      for (const ValueId input : node->inputs) wishes[input] = identity(graph.shape(input).size());
      continue;
    }
    const std::optional<Layout>& wish = wishes[node->outputs[0]];
    if (!wish) continue;
    const Shape& shape = graph.shape(node->outputs[0]);
    if (const auto* transpose = node->as<Transpose>()) {
      wishes[node->inputs[0]] = scattered(*wish, transpose->permutation);
    } else if (node->as<Reshape>() != nullptr) {
      const auto before = layout_after_reshape(shape, *wish, graph.shape(node->inputs[0]));
      if (before) wishes[node->inputs[0]] = before;
    } else if (takes_any_layout(graph, *node)) {
      for (const ValueId input : laid_out_inputs(*node)) {
        if (layout_covers(shape, graph.shape(input))) wishes[input] = wish;
      }
    }
  }
  return wishes;
}

// Per value, whether a convolution, a pool, a matrix product or a Scan comes before it.
std::vector<bool> find_values_after_layers(const Graph& graph) {
  std::vector<bool> after(graph.value_count());
  for (const Node& node : graph.nodes()) {
    const bool is_after =
        has_role(node, kChannelsLast) || has_role(node, kMultiplies) ||
        node.as<Scan>() != nullptr ||
        std::any_of(node.inputs.begin(), node.inputs.end(), [&](ValueId x) { return after[x]; });
    for (const ValueId output : node.outputs) after[output] = is_after;
  }
  return after;
}

// Only for weighing one tensor against another.
double rough_count(const Shape& shape, std::span<const int64_t> symbols) {
  double count = 1;
  for (const Dim& dim : shape) {
    try {
      count *= static_cast<double>(std::max<int64_t>(dim.evaluate(symbols), 1));
    } catch (const Error&) {
      // The made-up symbols need not suit the model, so this dim counts as 1.
      continue;
    }
  }
  return count;
}

class TransposeSinker {
 public:
  Replacement operator()(Rewriter& edit, const Node& node) {
    const Graph& source = edit.source();
    if (wishes_.empty()) {
      wishes_ = find_wishes(source);
      after_layers_ = find_values_after_layers(source);
      symbols_.assign(source.signature().symbols.size(), kRoughExtent);
    }
    if (const auto* op = node.as<Transpose>()) {
      if (!edit.producer<Transpose>(node.inputs[0])) return {};
      return {edit.transpose(node.inputs[0], op->permutation, node.origin)};
    }
    if (node.as<Reshape>() != nullptr) return pass_reshape(edit, node);
    if (takes_any_layout(source, source.producer(node.outputs[0]))) return pass_op(edit, node);
    for (const ValueId input : node.inputs)
      note_made(edit, input, identity(edit.shape(input).size()));
    return {};
  }

 private:
  static constexpr int64_t kRoughExtent = 64;
  // Moving unit axes is free, but the Reshape that does it can stand in the way of fusion.
  static constexpr double kReshapeWeight = 0x1p-20;

  struct View {
    ValueId stored;
    Layout layout;
  };

  static View view_of(const Rewriter& edit, ValueId value) {
    const auto transpose = edit.producer<Transpose>(value);
    if (transpose) return {transpose->inputs[0], transpose->op.permutation};
    return {value, identity(edit.shape(value).size())};
  }

  // Names the stored tensor under the Transpose that brings it into `layout`.
  static std::pair<ValueId, Permutation> copy_of(const View& view, const Layout& layout) {
    return {view.stored, gathered(view.layout, inverse(layout))};
  }

  void note_made(const Rewriter& edit, ValueId value, const Layout& layout) {
    const View view = view_of(edit, value);
    if (view.layout != layout) copies_.insert(copy_of(view, layout));
  }

  ValueId stored_as(Rewriter& edit, ValueId value, const Layout& layout, const Origin& origin) {
    note_made(edit, value, layout);
    return edit.transpose(value, inverse(layout), origin);
  }

  double move_cost(const Shape& shape, const Layout& from, const Layout& to) const {
    if (from == to) return 0;
    return rough_count(shape, symbols_) *
           (same_element_order(shape, from, to) ? kReshapeWeight : 1);
  }

  double cost_of(const Rewriter& edit, const Node& node, const Layout& layout) const {
    const std::optional<Layout>& wish = wishes_[node.outputs[0]];
    double cost = wish ? move_cost(edit.result_type(node).shape, layout, *wish) : 0;
    for (const ValueId input : laid_out_inputs(node)) {
      const View view = view_of(edit, input);
      if (edit.constant(input) != nullptr || copies_.contains(copy_of(view, layout))) continue;
      cost += move_cost(edit.shape(input), view.layout, layout);
    }
    return cost;
  }

  // The first of equal costs wins. Behind a layer a Transpose waits, so that bias and activation
  // stay next to that layer; ahead of all layers it goes to the input, where readers share it.
  std::vector<Layout> candidates(const Rewriter& edit, const Node& node) const {
    constexpr size_t kMostCandidates = 4;
    if (centred_levels(edit.graph(), node)) return {};  // it stays next to its convolution
    std::vector<Layout> layouts;
    for (const ValueId input : laid_out_inputs(node)) {
      const Layout layout = view_of(edit, input).layout;
      if (edit.constant(input) == nullptr && layouts.size() < kMostCandidates &&
          std::find(layouts.begin(), layouts.end(), layout) == layouts.end()) {
        layouts.insert(is_identity(layout) ? layouts.begin() : layouts.end(), layout);
      }
    }
    if (const std::optional<Layout>& wish = wishes_[node.outputs[0]]) {
      layouts.insert(after_layers_[node.outputs[0]] ? layouts.end() : layouts.begin(), *wish);
    }
    return layouts;
  }

  Replacement pass_op(Rewriter& edit, const Node& node) {
    Layout best = identity(edit.result_type(node).shape.size());
    std::optional<double> least_cost;
    for (const Layout& layout : candidates(edit, node)) {
      const double cost = cost_of(edit, node, layout);
      if (least_cost && cost >= *least_cost) continue;
      best = layout;
      least_cost = cost;
    }

    std::vector<ValueId> inputs = node.inputs;
    for (size_t i = 0; i < laid_out_inputs(node).size(); ++i) {
      inputs[i] = stored_as(edit, inputs[i], best, node.origin);
    }
    if (is_identity(best)) return {};
    const ValueId first = edit.add(*in_layout(node.op, best), inputs, node.origin);
    Replacement outputs;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      outputs.push_back(edit.transpose(first + i, best, node.origin));
    }
    return outputs;
  }

  Replacement pass_reshape(Rewriter& edit, const Node& node) {
    const ValueId x = node.inputs[0];
    const Shape from = edit.shape(x);
    const Shape& to = edit.result_type(node).shape;
    const std::optional<Layout>& wish = wishes_[node.outputs[0]];

    std::optional<Layout> before = view_of(edit, x).layout;
    std::optional<Layout> after = layout_after_reshape(from, *before, to);
    if (after && wish && same_element_order(to, *after, *wish)) after = wish;
    if (!after && wish) {
      // Elements must move, so let that one move also give the layout that is needed next.
      before = layout_after_reshape(to, *wish, from);
      after = wish;
    }
    if (!before || !after || (is_identity(*before) && is_identity(*after))) {
      note_made(edit, x, identity(from.size()));
      return {};
    }
    const ValueId stored = stored_as(edit, x, *before, node.origin);
    return {edit.transpose(edit.reshape(stored, scattered(to, *after), node.origin), *after,
                           node.origin)};
  }

  // By the source graph's values.
  std::vector<std::optional<Layout>> wishes_;
  std::vector<bool> after_layers_;

  std::vector<int64_t> symbols_;
  // Transposes that some node already pays for. share_repeats() later makes one of each.
  std::set<std::pair<ValueId, Permutation>> copies_;
};

}  // namespace

Rule sink_transposes() { return TransposeSinker(); }

}  // namespace cuboid::passes
