// Nodes that treat each frame by itself.
#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "passes/streams/rules.hpp"

namespace cuboid::passes::streams {
namespace {

template <typename... Ops>
bool is_one_of(const Node& node) {
  return (std::holds_alternative<Ops>(node.op) || ...);
}

bool is_steady(const Tensor& tensor, int axis) {
  const std::string_view bytes = tensor.bytes().chars();
  const size_t frame = row_major_strides(tensor.extents())[axis] * size_bytes(tensor.type());
  const size_t clip = frame * tensor.extents()[axis];
  for (size_t start = 0; start < bytes.size(); start += clip) {
    if (bytes.substr(start, clip - frame) != bytes.substr(start + frame, clip - frame))
      return false;
  }
  return true;
}

// An input that is no flow, for the frames of `pace`.
ValueId steady_input(const Site& site, size_t input, const Flow& pace) {
  const ValueId old = site.node.inputs[input];
  const Node& producer = site.source.producer(old);
  const int axis = pace.axis;
  Shape shape = site.source.shape(old);
  if (shape[axis] == 1 && site.node.as<Concat>() == nullptr) return site.fixed(input);
  shape[axis] = pace.outer * pace.frames * pace.inner;
  if (producer.as<Expand>() != nullptr && site.source.shape(producer.inputs[0])[axis] == 1) {
    if (const auto narrow = site.fates[producer.inputs[0]].fixed)
      return site.flows.add(Expand{shape}, {*narrow});
  }
  const ValueId whole = site.fixed(input);
  const Tensor* constant = site.source.constant(old);
  if (constant == nullptr || !is_steady(*constant, axis))
    throw Obstacle{"has an operand that differs with a frame's place in the clip"};
  return site.flows.add(Expand{shape}, {site.flows.slice(whole, axis, {0, 1})});
}

// Why it cannot take a flow along `axis` as input `input`, or null if it can.
const char* why_not(const Site& site, size_t input, int axis) {
  constexpr const char* kStatistics = "takes statistics over time";
  constexpr const char* kMixes = "mixes all the frames of a clip";
  const Node& node = site.node;
  const auto unless = [](bool holds, const char* why) { return holds ? nullptr : why; };
  const auto lacks = [&](const std::vector<int>& axes) {
    return std::ranges::count(axes, axis) == 0;
  };
  if (is_one_of<Map, Quantize, Dequantize, Concat>(node)) return nullptr;
  if (const auto* op = node.as<Reduce>()) return unless(lacks(op->axes), kStatistics);
  if (const auto* op = node.as<Norm>())
    return unless(lacks(op->axes) && op->channel_axis != axis, kStatistics);
  if (const auto* op = node.as<ArgReduce>()) return unless(op->axis != axis, kStatistics);
  if (const auto* op = node.as<Softmax>()) return unless(op->axis != axis, kMixes);
  if (const auto* op = node.as<TopK>()) return unless(op->axis != axis, kMixes);
  if (const auto* op = node.as<Cumulate>()) return unless(op->axis != axis, kMixes);
  if (const auto* op = node.as<Gather>())
    return unless(op->axis != axis || input == 1, "picks frames by their place in the clip");
  if (const auto* op = node.as<Scatter>())
    return unless(op->axis != axis, "writes frames by their place in the clip");
  if (node.as<MatMul>() != nullptr) {
    const int rank = site.source.type(node.inputs[0]).rank();
    const bool is_own = axis == rank - 2 + static_cast<int>(input) && !site.fate(1 - input).flow;
    return unless(axis < rank - 2 || is_own, kMixes);
  }
  if (node.as<GridSample>() != nullptr) return unless(axis == 0, "samples along time");
  return "is an op that cuboid cannot run frame by frame";
}

Results alike(const Site& site, Flow flow, ValueId first) {
  Results results;
  for (size_t i = 0; i < site.node.outputs.size(); ++i) {
    flow.value = first++;
    results.emplace_back(flow);
  }
  return results;
}

Results reshaped(const Site& site, Shape shape) {
  Flow x = site.flows.settled(site.flow());
  const Shape& from = site.source.shape(site.node.inputs[0]);
  const Dim before = count_before(from, x.axis) * x.outer;
  const Dim after = x.inner * count_after(from, x.axis);
  std::optional<Flow> found;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const auto outer = exact_quotient(before, count_before(shape, axis));
    const auto inner = exact_quotient(after, count_after(shape, axis));
    if (!outer || !inner || site.flows.is_timed(*outer * *inner)) continue;
    x.axis = axis;
    x.outer = *outer;
    x.inner = *inner;
    if (!found || !x.is_merged()) found = x;
  }
  if (!found) throw Obstacle{"spreads time over several axes"};
  shape[found->axis] = found->outer * found->frames * found->inner;
  return alike(site, *found, site.flows.add(Reshape{shape}, {found->value}));
}

// For an op of one flow, whose attributes hold extents. Those on the axis of time become a run's.
std::optional<Op> for_one_run(const Site& site, int axis, const Dim& extent) {
  Op op = site.node.op;
  if (auto* slice = std::get_if<Slice>(&op)) {
    slice->ranges[axis] = {0, extent};
  } else if (auto* expand = std::get_if<Expand>(&op)) {
    if (site.source.shape(site.node.inputs[0])[axis] != expand->shape[axis])
      throw Obstacle{"repeats one frame along time"};
    expand->shape[axis] = extent;
  } else if (auto* resize = std::get_if<Resize>(&op)) {
    std::erase_if(resize->axes, [&](const Resize::Axis& each) { return each.axis == axis; });
  } else if (is_one_of<Conv, ConvTranspose, Pool, PoolIndices>(site.node)) {
    if (axis != 0) throw Obstacle{"takes the frames of a clip as its channels or its places"};
  } else if (site.node.as<Pad>() == nullptr) {
    return std::nullopt;
  }
  return op;
}

}  // namespace

Flow Site::flow(size_t input) const {
  if (fate(input).fixed) throw Obstacle{"takes the frames where it expects weights or settings"};
  if (!fate(input).flow) throw Inherited{fate(input).obstacle};
  return *fate(input).flow;
}

ValueId Site::fixed(size_t input) const {
  if (fate(input).flow) throw Obstacle{"takes the frames where it expects weights or settings"};
  if (!fate(input).fixed) throw Inherited{fate(input).obstacle};
  return *fate(input).fixed;
}

Site::Aligned Site::aligned(size_t first, size_t end) const {
  std::map<size_t, Flow> moving;
  for (size_t i = first; i < end; ++i) {
    if (fate(i).flow) moving[i] = *fate(i).flow;
  }
  if (moving.empty()) flow(first);
  const auto is_finer = [&](const auto& each) {
    return each.second.inner != moving.begin()->second.inner;
  };
  if (std::ranges::any_of(moving, is_finer)) {
    for (auto& [i, x] : moving) x = flows.unmerged(x);
  }
  Aligned result{moving.begin()->second};
  Flow& pace = result.flow;
  int64_t delay = 0;
  for (const auto& [i, x] : moving) {
    const bool is_apart = node.as<Scan>() == nullptr && x.axis != pace.axis;
    if (is_apart || x.outer != pace.outer || !flows.have_one_pace(x, pace) ||
        (x.length == 1) != (pace.length == 1))
      throw Obstacle{"combines values whose times do not run together"};
    delay = std::max(delay, Flows::earliest_delay(x));
    if (flows.is_always_at_least(x.exact, pace.exact)) continue;
    pace.exact = min(pace.exact, x.exact);
    pace.culprit = x.culprit;
  }
  result.values.resize(end - first);
  for (size_t i = first; i < end; ++i) {
    if (moving.contains(i)) continue;
    // The other factor of a product has no axis of time, unless that is one of the batch.
    const bool has_time =
        node.as<MatMul>() == nullptr || pace.axis + 2 < std::ssize(result_shape());
    const bool is_table =
        i == 0 && node.as<Gather>() != nullptr && node.as<Gather>()->axis == pace.axis;
    result.values[i - first] = has_time && !is_table ? steady_input(*this, i, pace) : fixed(i);
  }
  for (const auto& [i, x] : moving) result.values[i - first] = flows.delayed(x, delay).value;
  pace.delay = delay;
  pace.fill.reset();
  return result;
}

std::optional<double> uniform_value(const Graph& graph, ValueId value) {
  const Node& node = graph.producer(value);
  if (is_one_of<Expand, Reshape, Transpose, Slice>(node))
    return uniform_value(graph, node.inputs[0]);
  const Tensor* tensor = graph.constant(value);
  if (tensor == nullptr || tensor->count() == 0) return std::nullopt;
  if (!is_steady(tensor->reshaped({tensor->count()}), 0)) return std::nullopt;
  return tensor->real(0);
}

Results frame_by_frame(const Site& site) {
  const Node& node = site.node;
  Flows& flows = site.flows;
  if (const auto* op = node.as<Reshape>()) return reshaped(site, op->shape);
  if (const auto* op = node.as<Transpose>()) {
    Flow x = site.flow();
    x.axis = static_cast<int>(std::ranges::find(op->permutation, x.axis) - op->permutation.begin());
    return alike(site, x, flows.add(*op, {x.value}));
  }
  if (const std::optional<Flow>& first = site.fate(0).flow) {
    const Dim extent = flows.graph().shape(first->value)[first->axis];
    if (const std::optional<Op> op = for_one_run(site, first->axis, extent)) {
      std::vector<ValueId> inputs = {0};
      for (size_t i = 1; i < node.inputs.size(); ++i) inputs.push_back(site.fixed(i));
      // A part of a fill is that fill, so it need not be made yet.
      const Flow x = is_one_of<Slice, Expand>(node) ? *first : flows.settled(*first);
      inputs[0] = x.value;
      const bool is_idle = node.as<Resize>() != nullptr && std::get<Resize>(*op).axes.empty();
      return alike(site, x, is_idle ? x.value : flows.add(*op, inputs));
    }
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!site.fate(i).flow) continue;
    if (const char* why = why_not(site, i, site.fate(i).flow->axis)) throw Obstacle{why};
  }
  const Site::Aligned all = site.aligned(0, node.inputs.size());
  return alike(site, all.flow, flows.add(node.op, all.values));
}

}  // namespace cuboid::passes::streams
