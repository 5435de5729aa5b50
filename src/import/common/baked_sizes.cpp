#include "import/common/baked_sizes.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace cuboid::importer {
namespace {

constexpr std::string_view kAdvice =
    "keep the size that the model declares, or export it again at the new size or with open axes";
constexpr int64_t kOpenExtent = 96;  // stands in for each extent that both graphs leave open

using Reason = std::optional<std::string>;

// A graph, with numbers for its dims, and its nodes by the user's node that they come from.
class Sized {
 public:
  explicit Sized(const Graph& graph)
      : graph_(graph), symbols_(graph.signature().symbols.size(), kOpenExtent) {
    for (const Node& node : graph.nodes()) {
      if (node.inputs.empty()) continue;
      by_origin_[node.origin.to_text()] = &node;
      by_kind_[{node.origin.to_text(), node.op.index()}].push_back(&node);
    }
  }

  const Graph& graph() const { return graph_; }
  int64_t number(const Dim& dim) const { return dim.evaluate(symbols_); }
  Extents extents(ValueId value) const { return evaluate(graph_.shape(value), symbols_); }

  // Those with the op and the origin of `node`, which may be of another graph.
  std::span<const Node* const> alike(const Node& node) const {
    const auto found = by_kind_.find({node.origin.to_text(), node.op.index()});
    return found == by_kind_.end() ? std::span<const Node* const>() : found->second;
  }
  const Node* last_of(const Origin& origin) const {
    const auto found = by_origin_.find(origin.to_text());
    return found == by_origin_.end() ? nullptr : found->second;
  }

 private:
  const Graph& graph_;
  std::vector<int64_t> symbols_;
  std::map<std::string, const Node*> by_origin_;
  std::map<std::pair<std::string, size_t>, std::vector<const Node*>> by_kind_;
};

// A node's first input and result, at the size of the export and at the new one.
struct Change {
  const Node& node;
  const Node* twin;  // null if the node did nothing at export, or was spelt with other ops
  Extents old_input;
  Extents input;
  Extents old_output;
  Extents output;

  bool on(size_t axis) const { return old_input[axis] != input[axis]; }
  std::string sizes(size_t axis) const {
    return text("an extent that was {} at export and is {} with --shape", old_input[axis],
                input[axis]);
  }
};

// For each count of elements before a boundary between two axes at export, those counts now.
std::map<int64_t, Extents> boundaries(const Extents& before, const Extents& now) {
  std::map<int64_t, Extents> found = {{1, {1}}};
  for (size_t end = 1; end <= now.size(); ++end) {
    found[element_count(std::span(before).first(end))].push_back(
        element_count(std::span(now).first(end)));
  }
  return found;
}

// The extents but 1 between two such boundaries: at export, and now.
std::pair<Extents, Extents> run_between(const Extents& before, const Extents& now, int64_t first,
                                        int64_t last) {
  std::pair<Extents, Extents> run;
  for (int64_t axis = 0, count = 1; axis < std::ssize(now); count *= before[axis++]) {
    if (count < first || count >= last || before[axis] == 1) continue;
    run.first.push_back(before[axis]);
    run.second.push_back(now[axis]);
  }
  return run;
}

class Search {
 public:
  Search(const Graph& exported, const Graph& resized)
      : old_(exported),
        new_(resized),
        readers_(resized.readers()),
        old_extents_(resized.value_count()) {
    const std::vector<Port>& ports = exported.signature().inputs;
    for (size_t i = 0; i < resized.inputs().size(); ++i) {
      const auto same = std::ranges::find(ports, resized.signature().inputs[i].name, &Port::name);
      if (same != ports.end())
        old_extents_[resized.inputs()[i]] = old_.extents(exported.inputs()[same - ports.begin()]);
    }
    outputs_stay_ = std::ranges::equal(
        exported.outputs(), resized.outputs(),
        [&](ValueId before, ValueId now) { return old_.extents(before) == new_.extents(now); });
  }

  std::vector<ImportProblem> problems() {
    std::vector<ImportProblem> found;
    std::set<std::string> named;
    for (const Node& node : new_.graph().nodes()) {
      const std::optional<Change> change = change_at(node);
      if (!change || change->old_input == change->input) continue;
      const Reason reason = std::visit([&](const auto& op) { return check(op, *change); }, node.op);
      if (!reason || !named.insert(node.origin.to_text()).second) continue;
      found.push_back({.node = node.origin.to_text(),
                       .op = std::string(name_of(node.op)),
                       .reason = *reason,
                       .advice = std::string(kAdvice),
                       .kind = ErrorKind::kInvalid});
    }
    return found;
  }

 private:
  const Node* twin_of(const Node& node) const {
    const auto before = old_.alike(node);
    const auto now = new_.alike(node);
    return before.size() == now.size() ? before[std::ranges::lower_bound(now, &node) - now.begin()]
                                       : nullptr;
  }

  // Also notes the extents that the node's results had, where those can be told.
  std::optional<Change> change_at(const Node& node) {
    if (node.inputs.empty()) return std::nullopt;
    const Node* twin = twin_of(node);
    const Node* last = old_.last_of(node.origin);
    const std::optional<Extents> input =
        twin != nullptr ? old_.extents(twin->inputs[0]) : old_extents_[node.inputs[0]];
    std::optional<Extents>& output = old_extents_[node.outputs[0]];
    if (twin != nullptr) {
      for (size_t i = 0; i < std::min(node.outputs.size(), twin->outputs.size()); ++i)
        old_extents_[node.outputs[i]] = old_.extents(twin->outputs[i]);
    } else if (last == nullptr) {
      output = input;  // importers leave out what does nothing
    } else if (new_.last_of(node.origin) == &node || node.as<Gather>() != nullptr) {
      output = old_.extents(last->outputs[0]);
    }
    if (!input || !output) return std::nullopt;
    Change change{
        node, twin, *input, new_.extents(node.inputs[0]), *output, new_.extents(node.outputs[0])};
    if (input->size() != change.input.size() || output->size() != change.output.size() ||
        element_count(*input) == 0)
      return std::nullopt;
    return change;
  }

  template <typename T>
  static Reason check(const T& /*op*/, const Change& /*change*/) {
    return std::nullopt;
  }

  // What follows the last window.
  int64_t unread(const WindowAxis& axis, int64_t input, int64_t output) const {
    return input + new_.number(axis.pad_before) - ((output - 1) * axis.stride) - axis.span();
  }

  Reason check_window(const Window& window, const Window& before, const Pool* pool,
                      const Change& change) const {
    for (size_t i = 0, at = 1; i < window.size(); ++i, ++at) {
      const WindowAxis& axis = window[i];
      if (!change.on(at) || axis != before[i] || axis.size == 1) continue;
      const int64_t extent = change.old_input[at];
      const bool drops = unread(axis, change.input[at], change.output[at]) > 0;
      const bool was_global = change.old_output[at] == 1 && axis.span() == extent &&
                              axis.pad_before == Dim(0) && axis.pad_after == Dim(0);
      // A small network's last halving may take 2 voxels to 1.
      const bool halves =
          pool != nullptr && pool->kind == Pool::Kind::kMax && axis.size == 2 && axis.stride == 2;
      if (was_global && (drops || (pool != nullptr && !halves)))
        return text("its window of {} took the whole of {}", axis.size, change.sizes(at));
      // An adaptive pool is exported as windows that tile its input.
      if (pool != nullptr && drops && axis.size == axis.stride && extent % axis.size == 0 &&
          (axis.size > 2 || change.output[at] == change.old_output[at]))
        return text("its windows of {} would leave out the end of {}", axis.size, change.sizes(at));
      if (axis.pad_before != axis.pad_after && (change.input[at] - extent) % axis.stride != 0) {
        return text("its uneven pads may be \"same\" padding under a stride of {}, made for {}",
                    axis.stride, change.sizes(at));
      }
    }
    return std::nullopt;
  }

  Reason check(const Pool& op, const Change& change) const {
    if (change.twin == nullptr) return std::nullopt;
    return check_window(op.window, change.twin->as<Pool>()->window, &op, change);
  }
  Reason check(const Conv& op, const Change& change) const {
    if (change.twin == nullptr) return std::nullopt;
    return check_window(op.window, change.twin->as<Conv>()->window, nullptr, change);
  }

  static Reason check_result_follows(size_t axis, const Change& change) {
    if (!change.on(axis) || change.output[axis] != change.old_output[axis]) return std::nullopt;
    return text("it gives a fixed size of {} for {}", change.output[axis], change.sizes(axis));
  }
  static Reason check_spatial_results_follow(const Change& change) {
    for (size_t axis = 1; axis + 1 < change.input.size(); ++axis) {
      if (Reason reason = check_result_follows(axis, change)) return reason;
    }
    return std::nullopt;
  }

  static Reason check(const ConvTranspose& /*op*/, const Change& change) {
    return check_spatial_results_follow(change);
  }
  Reason check(const GridSample& /*op*/, const Change& change) const {
    if (new_.graph().constant(change.node.inputs[1]) == nullptr) return std::nullopt;
    return check_spatial_results_follow(change);
  }
  static Reason check(const Resize& op, const Change& change) {
    for (const Resize::Axis& axis : op.axes) {
      if (Reason reason = check_result_follows(axis.axis, change); reason && axis.scale == 0)
        return reason;
    }
    return std::nullopt;
  }

  // As in a roll, or a split.
  bool slices_cover(ValueId value, size_t axis, int64_t extent) const {
    std::set<std::pair<int64_t, int64_t>> parts;
    for (const NodeId id : readers_[value]) {
      const auto* slice = new_.graph().nodes()[id].as<Slice>();
      if (slice == nullptr || slice->ranges[axis].step != 1) continue;
      const int64_t start = new_.number(slice->ranges[axis].start);
      const int64_t count = new_.number(slice->ranges[axis].count);
      if (count < extent) parts.emplace(start, start + count);
    }
    int64_t covered = 0;
    for (const auto& [start, end] : parts) {
      if (start <= covered) covered = std::max(covered, end);
    }
    return covered == extent;
  }

  // As in circular padding.
  bool joins_its_source(const Node& slice) const {
    return std::ranges::any_of(readers_[slice.outputs[0]], [&](NodeId id) {
      const Node& reader = new_.graph().nodes()[id];
      return reader.as<Concat>() != nullptr &&
             std::ranges::count(reader.inputs, slice.inputs[0]) > 0;
    });
  }

  Reason check(const Slice& op, const Change& change) const {
    for (size_t axis = 0; axis < op.ranges.size(); ++axis) {
      const int64_t start = new_.number(op.ranges[axis].start);
      const int64_t count = change.output[axis];
      const int64_t step = op.ranges[axis].step;
      const int64_t old_start =
          change.twin != nullptr ? old_.number(change.twin->as<Slice>()->ranges[axis].start) : 0;
      if (!change.on(axis) || start != old_start || count != change.old_output[axis]) continue;
      const bool takes_first = start == 0 && count == 1 && change.old_input[axis] > 1;
      const bool strides_to_end = step > 1 && start + (count * step) >= change.input[axis];
      if (takes_first || strides_to_end || (start == 0 && joins_its_source(change.node)) ||
          slices_cover(change.node.inputs[0], axis, change.input[axis]))
        continue;
      return text("it takes a fixed {} from position {} of {}", count, start, change.sizes(axis));
    }
    return std::nullopt;
  }

  template <typename T>
    requires std::is_same_v<T, Gather> || std::is_same_v<T, Scatter>
  Reason check(const T& op, const Change& change) const {
    const Tensor* indices = new_.graph().constant(change.node.inputs[1]);
    if (indices == nullptr || !change.on(op.axis)) return std::nullopt;
    const int64_t old_count = change.twin != nullptr ? old_.extents(change.twin->inputs[1])[op.axis]
                                                     : change.old_output[op.axis];
    if (indices->extents()[op.axis] != old_count) return std::nullopt;
    return text("it has fixed positions in {}", change.sizes(op.axis));
  }

  Reason check(const Reshape& /*op*/, const Change& change) {
    const auto from = boundaries(change.old_input, change.input);
    const auto to = boundaries(change.old_output, change.output);
    // The same elements under the same weights, though they lie elsewhere.
    bool fits = change.output != change.old_output || !outputs_stay_;
    int64_t previous = 1;
    for (const auto& [count, cuts] : to) {
      const auto own = from.find(count);
      if (own == from.end()) continue;
      // Axes that were apart stay so, and an extent of 1 that grew has not joined its neighbour.
      const std::set<int64_t> given(own->second.begin(), own->second.end());
      const std::set<int64_t> made(cuts.begin(), cuts.end());
      fits &=
          std::ranges::includes(given, made) && made.size() >= std::min(given.size(), cuts.size());
      // Axes that were flattened come back as they were.
      const auto joined = run_between(change.old_input, change.input, previous, count);
      const auto parted = run_between(change.old_output, change.output, previous, count);
      if (joined.first.size() > 1 && parted.first.size() == 1) flattened_.insert(joined);
      if (joined.first.size() == 1 && joined.first != joined.second && parted.first.size() > 1) {
        fits &= flattened_.contains(parted) ||
                std::ranges::none_of(flattened_,
                                     [&](const auto& run) { return run.first == parted.first; });
      }
      previous = count;
    }
    if (fits) return std::nullopt;
    return text("it made {} of {} at export, and with --shape would make {} of {}",
                to_text(change.old_output), to_text(change.old_input), to_text(change.output),
                to_text(change.input));
  }

  // As in x.sum() / x.numel(), or an unbiased variance.
  Reason check(const Reduce& op, const Change& change) const {
    double old_count = 1;
    double count = 1;
    for (const int axis : op.axes) {
      old_count *= static_cast<double>(change.old_input[axis]);
      count *= static_cast<double>(change.input[axis]);
    }
    const bool sums = op.kind == Reduce::Kind::kSum || op.kind == Reduce::Kind::kMean;
    if (!sums || count == old_count || old_count <= 2 ||
        !is_scaled_by(change.node.outputs[0], old_count))
      return std::nullopt;
    return text("its result is scaled by {}, its count of elements at export, but --shape gives {}",
                old_count, count);
  }

  bool is_scaled_by(ValueId value, double count) const {
    const auto is_count = [&](double factor) {
      return factor == count || factor == count - 1 || std::abs((factor * count) - 1) < 1e-6;
    };
    const auto as_operand = [&](ValueId operand) {
      const Tensor* tensor = new_.graph().constant(operand);
      return tensor != nullptr && tensor->count() == 1 && is_count(tensor->real(0));
    };
    const auto as_literal = [&](const Instruction& step) {
      return step.op == ScalarOp::kConstant && is_float(step.type) && is_count(step.real);
    };
    return std::ranges::any_of(readers_[value], [&](NodeId id) {
      const Node& reader = new_.graph().nodes()[id];
      if (reader.as<Reshape>() != nullptr) return is_scaled_by(reader.outputs[0], count);
      const auto* map = reader.as<Map>();
      return map != nullptr && (std::ranges::any_of(reader.inputs, as_operand) ||
                                std::ranges::any_of(map->expr.code, as_literal));
    });
  }

  Sized old_;
  Sized new_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<std::optional<Extents>> old_extents_;  // of the new graph's values
  std::set<std::pair<Extents, Extents>> flattened_;
  bool outputs_stay_ = false;
};

}  // namespace

ImportResult checked_for_baked_sizes(
    ImportResult result, const InputShapes& shapes,
    const std::function<ImportResult(const ImportOptions&)>& import_again) {
  const std::optional<ImportOptions>& own_options = shapes.as_exported();
  if (!own_options || !result.problems.empty()) return result;
  // A model that fails at the size that it declares was not exported at that size.
  if (const ImportResult exported = import_again(*own_options); exported.problems.empty())
    result.problems = Search(exported.graph, result.graph).problems();
  return result;
}

}  // namespace cuboid::importer
