#include "jobs/models/batching.hpp"

#include <algorithm>
#include <span>
#include <utility>
#include <variant>

#include "base/error.hpp"
#include "ir/op_traits.hpp"
#include "ir/scan.hpp"

namespace cuboid {
namespace {

// Where a value keeps its items: position i on the axis belongs to item i / inner % batch. The part
// that belongs to an item is the whole value of a run on that item alone.
struct Place {
  int axis = 0;
  Dim inner = 1;

  bool operator==(const Place&) const = default;
};

// Empty for a value that depends neither on the items nor on their number.
using Items = std::optional<Place>;

template <typename T, typename... Ops>
constexpr bool kIsOneOf = (std::is_same_v<T, Ops> || ...);

class Batch {
 public:
  explicit Batch(int symbol) : size_(Dim::symbol(symbol)) {}

  bool affects(const Dim& dim) const {
    if (dim.is_constant() || dim.as_symbol()) return dim == size_;
    const auto [operation, left, right] = dim.outermost();
    return affects(left) || affects(right);
  }
  bool affects(std::span<const Dim> dims) const {
    return std::ranges::any_of(dims, [&](const Dim& dim) { return affects(dim); });
  }

  // Empty unless `whole` is a fixed multiple of `runs` for each item. Then it is that multiple.
  std::optional<Dim> share_of(const Dim& whole, const Dim& runs = 1) const {
    if (runs == Dim(0)) return std::nullopt;
    const Dim share = floor_div(whole, size_ * runs);
    return !affects(share) && share * size_ * runs == whole ? std::optional(share) : std::nullopt;
  }

  // The batch shows in the shape at that place, and nowhere else.
  bool fits(const Items& items, Shape shape) const {
    if (items && !share_of(std::exchange(shape[items->axis], 1), items->inner)) return false;
    return !affects(shape);
  }

  int first_axis(const Shape& shape) const {
    return static_cast<int>(
        std::ranges::find_if(shape, [&](const Dim& dim) { return affects(dim); }) - shape.begin());
  }

  // Whether it holds for any batch if it does for one item.
  bool keeps(const Requirement& requirement) const {
    const auto& [left, relation, right, reason] = requirement;
    if (!affects(left) && !affects(right)) return true;
    return share_of(left) &&
           (share_of(right) || (relation == Requirement::Relation::kAtLeast && !affects(right)));
  }

 private:
  Dim size_;
};

std::vector<Items> follow(const Graph& graph, std::span<const Items> inputs, const Batch& batch);

// The items of one node's results. It fails where the node may mix them.
class Step {
 public:
  Step(const Graph& graph, const Node& node, std::vector<Items> inputs, const Batch& batch)
      : graph_(graph), node_(node), inputs_(std::move(inputs)), batch_(batch) {}

  std::vector<Items> results() const {
    std::vector<Items> all = std::visit(
        [&]<typename T>(const T& op) {
          if constexpr (std::is_same_v<T, Scan>) {
            return through_body(op);
          } else {
            return std::vector<Items>(node_.outputs.size(), through(op));
          }
        },
        node_.op);
    for (size_t i = 0; i < all.size(); ++i)
      need(batch_.fits(all[i], graph_.shape(node_.outputs[i])));
    return all;
  }

 private:
  void need(bool holds) const {
    if (holds) return;
    fail("an item's result depends on the others, as far as the graph shows, at node \"{}\" ({})",
         node_.origin.to_text(), name_of(node_.op));
  }

  // The one place of all the inputs that have items.
  Items common() const {
    Items found;
    for (const Items& items : inputs_) {
      need(!items || !found || items == found);
      if (items) found = items;
    }
    return found;
  }

  Items apart_from(const std::vector<int>& worked_axes) const {
    const Items items = common();
    need(!items || std::ranges::count(worked_axes, items->axis) == 0);
    return items;
  }

  int last_axis() const { return graph_.type(node_.inputs[0]).rank() - 1; }

  Items through_window(const Window& window, bool has_weights) const {
    std::vector<int> worked;
    for (int i = 0; i < std::ssize(window); ++i) {
      need(!batch_.affects(Shape{window[i].pad_before, window[i].pad_after}));
      if (!is_pointwise({window[i]})) worked.push_back(i + 1);
    }
    if (has_weights) {
      need(!inputs_[1]);
      worked.push_back(last_axis());
    }
    return apart_from(worked);
  }

  static Items through(const Input& /*op*/) { return {}; }
  static Items through(const Constant& /*op*/) { return {}; }
  static Items through(const Iota& /*op*/) { return {}; }
  Items through(const DimValues& op) const {
    need(!batch_.affects(op.values));
    return {};
  }

  Items through(const Conv& op) const { return through_window(op.window, true); }
  Items through(const ConvTranspose& op) const { return through_window(op.window, true); }
  Items through(const Pool& op) const { return through_window(op.window, false); }
  Items through(const PoolIndices& op) const {
    const Items items = through_window(op.window, false);
    need(!items || items->axis == 0);
    return items;
  }

  Items through(const Resize& op) const {
    std::vector<int> worked;
    for (const Resize::Axis& axis : op.axes) worked.push_back(axis.axis);
    return apart_from(worked);
  }
  Items through(const GridSample& /*op*/) const {
    const Items items = common();
    need(!items || items->axis == 0);
    return items;
  }

  // Boxes name their images by number, which joining requests would shift.
  Items through(const RoiAlign& /*op*/) const {
    need(!common());
    return {};
  }
  Items through(const Suppress& /*op*/) const { return apart_from({1, 2}); }

  Items through(const Map& /*op*/) const { return common(); }
  template <Decomposable T>
  Items through(const T& /*op*/) const {
    return follow(decomposition_of(graph_, node_), inputs_, batch_)[0];
  }
  Items through(const MatMul& /*op*/) const {
    need(!inputs_[0] || inputs_[0]->axis != last_axis());
    need(!inputs_[1] || inputs_[1]->axis != last_axis() - 1);
    return common();
  }

  Items through(const Reduce& op) const { return apart_from(op.axes); }
  Items through(const Norm& op) const {
    std::vector<int> worked = op.axes;
    if (op.channel_axis && op.group_size > 1) worked.push_back(*op.channel_axis);
    return apart_from(worked);
  }
  Items through(const NormCoefficients& op) const { return through(op.norm); }

  template <typename T>
    requires kIsOneOf<T, ArgReduce, Softmax, Cumulate, TopK, Concat, Scatter>
  Items through(const T& op) const {
    return apart_from({op.axis});
  }
  // Items may lie along the axis of the indices, where those only look up a table.
  Items through(const Gather& op) const { return inputs_[0] ? apart_from({op.axis}) : common(); }

  // In row-major order, an item's runs keep their length.
  Items through(const Reshape& op) const {
    if (!inputs_[0]) return {};
    const auto after = [](const Shape& shape, int axis) {
      return element_count(Shape(shape.begin() + axis + 1, shape.end()));
    };
    const Shape& from = graph_.shape(node_.inputs[0]);
    const int axis = batch_.first_axis(op.shape);
    need(axis < std::ssize(op.shape) && after(op.shape, axis) != Dim(0));
    // The counts may be spelt differently, so a batch that stays outermost is taken apart.
    const auto is_outermost = [&](const Shape& shape, const Place& place) {
      return element_count(Shape(shape.begin(), shape.begin() + place.axis)) == Dim(1) &&
             batch_.share_of(shape[place.axis]) == place.inner;
    };
    if (const auto share = batch_.share_of(op.shape[axis]);
        share && is_outermost(from, *inputs_[0]) && is_outermost(op.shape, {axis, *share}))
      return Place{axis, *share};
    const Dim run = inputs_[0]->inner * after(from, inputs_[0]->axis);
    const Dim inner = floor_div(run, after(op.shape, axis));
    need(inner * after(op.shape, axis) == run);
    return Place{axis, inner};
  }

  Items through(const Transpose& op) const {
    Items items = inputs_[0];
    if (items) {
      items->axis =
          static_cast<int>(std::ranges::find(op.permutation, items->axis) - op.permutation.begin());
    }
    return items;
  }

  Items through(const Slice& op) const {
    std::vector<int> worked;
    for (int axis = 0; axis <= last_axis(); ++axis) {
      const auto& [start, count, step] = op.ranges[axis];
      need(!batch_.affects(start));
      if (start != Dim(0) || step != 1 || count != graph_.shape(node_.inputs[0])[axis])
        worked.push_back(axis);
    }
    return apart_from(worked);
  }

  Items through(const Pad& op) const {
    need(!batch_.affects(op.before) && !batch_.affects(op.after));
    std::vector<int> worked;
    for (int axis = 0; axis <= last_axis(); ++axis) {
      if (op.before[axis] != Dim(0) || op.after[axis] != Dim(0)) worked.push_back(axis);
    }
    return apart_from(worked);
  }

  // Each item gets its own copies of what they share, such as a first state.
  Items through(const Expand& op) const {
    const int axis = batch_.first_axis(op.shape);
    if (inputs_[0] || axis == std::ssize(op.shape)) return inputs_[0];
    return Place{axis, batch_.share_of(op.shape[axis]).value_or(1)};
  }

  Items through(const Plugin& /*op*/) const {
    fail("the graph does not show what the plugin's node \"{}\" does with its items",
         node_.origin.to_text());
  }

  std::vector<Items> through_body(const Scan& op) const {
    std::vector<Items> given = inputs_;
    for (size_t i = 0; i < op.sequence_axes.size(); ++i) {
      Items& items = given[first_sequence(op) + i];
      need(!items || items->axis != op.sequence_axes[i]);
      if (items && items->axis > op.sequence_axes[i]) --items->axis;
    }
    std::vector<Items> made = follow(*op.body, given, batch_);
    need(std::equal(made.begin(), made.begin() + op.states, given.begin()));
    for (size_t i = 0; i < op.output_axes.size(); ++i) {
      Items& items = made[op.states + i];
      if (items && items->axis >= op.output_axes[i]) ++items->axis;
    }
    return made;
  }

  const Graph& graph_;
  const Node& node_;
  std::vector<Items> inputs_;
  const Batch& batch_;
};

std::vector<Items> follow(const Graph& graph, std::span<const Items> inputs, const Batch& batch) {
  std::vector<Items> known(graph.value_count());
  const auto items_of = [&](const std::vector<ValueId>& values) {
    std::vector<Items> items;
    for (const ValueId value : values) items.push_back(known[value]);
    return items;
  };
  for (size_t i = 0; i < inputs.size(); ++i) known[graph.inputs()[i]] = inputs[i];
  for (const Node& node : graph.nodes()) {
    if (node.as<Input>() != nullptr) continue;
    expect(node.epilogue.expr.empty(), "an imported graph has no epilogues");
    const std::vector<Items> results = Step(graph, node, items_of(node.inputs), batch).results();
    for (size_t i = 0; i < results.size(); ++i) known[node.outputs[i]] = results[i];
  }
  return items_of(graph.outputs());
}

}  // namespace

std::optional<int> batch_symbol(const Signature& signature) {
  if (signature.inputs.empty() || signature.inputs[0].type.rank() == 0) return std::nullopt;
  const Dim batch = signature.inputs[0].type.shape[0];
  for (const auto* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports) {
      if (port.type.rank() == 0 || port.type.shape[0] != batch ||
          std::ranges::count(port.type.shape, batch) > 1)
        return std::nullopt;
    }
  }
  return batch.as_symbol();
}

std::optional<std::string> why_items_may_mix(const Graph& graph, int batch) {
  const Batch items(batch);
  for (const Requirement& requirement : graph.signature().requirements) {
    if (!items.keeps(requirement)) return "not every size of batch may do: " + requirement.reason;
  }
  try {
    // Each output has the batch as its first extent alone, so that is where its items lie.
    follow(without_dead_nodes(graph), std::vector<Items>(graph.inputs().size(), Place{}), items);
  } catch (const Error& doubt) {
    return doubt.what();
  }
  return std::nullopt;
}

}  // namespace cuboid
