// Nodes that work along time.
#include <algorithm>
#include <limits>
#include <utility>

#include "base/checked.hpp"
#include "ir/scan.hpp"
#include "passes/streams/rules.hpp"

namespace cuboid::passes::streams {
namespace {

int64_t fixed_amount(const Site& site, const Dim& amount) {
  if (const auto known = site.flows.for_long_clips(amount)) return *known;
  throw Obstacle{"pads or cuts the start of a clip by an amount that depends on its size"};
}

// Gives `window` the axis that suits the result's value.
Flow in_windows(const Site& site, Flow x, Window& window, double fill) {
  WindowAxis& time = window[x.axis - 1];
  x = site.flows.padded(x, fixed_amount(site, time.pad_before), time.pad_after, fill);
  Flows::Windows windows = site.flows.windows(x, time.span(), time.stride);
  time = {time.size, windows.stride, time.size == 1 ? 1 : checked_multiply(time.dilation, x.gap)};
  windows.flow.length = site.result_shape()[x.axis];
  return windows.flow;
}

Flow convolved(const Site& site, const Flow& x, Conv op) {
  const ValueId weights = site.fixed(1);
  Flow y = in_windows(site, x, op.window, 0);
  y.value = site.flows.add(op, {y.value, weights});
  return y;
}

Flow pooled(const Site& site, Flow x, Pool op) {
  const WindowAxis time = op.window[x.axis - 1];
  const bool skips = !op.pads_are_zeros && op.kind != Pool::Kind::kSum;
  if (skips && op.kind == Pool::Kind::kMean && time.pad_before != 0)
    throw Obstacle{"averages over fewer frames at the start of a clip"};
  // A long window keeps its frames once they are small.
  Pool each_frame = op;
  each_frame.window[x.axis - 1] = {};
  if (time.size > 2 && !has_padding(op.window) && !op.ceil_mode && !x.fill &&
      !is_pointwise(each_frame.window)) {
    x.value = site.flows.add(each_frame, {x.value});
    op.window.assign(op.window.size(), {});
    op.window[x.axis - 1] = time;
  }
  Flow y = in_windows(site, x, op.window, skips ? -std::numeric_limits<double>::infinity() : 0);
  y.value = site.flows.add(op, {y.value});
  return y;
}

// Each new frame completes `stride` frames of the result.
Flow upsampled(const Site& site, const Flow& x, int64_t stride, int64_t dropped) {
  if (x.gap != 1) throw Obstacle{"undoes a stride that the clips' starts do not keep to"};
  Flow y = x;
  y.frames = x.frames * stride;
  y.delay = checked_add(checked_multiply(x.delay, stride), dropped);
  y.exact = (x.exact * stride) - dropped;
  y.length = site.result_shape()[x.axis];
  return y;
}

Flow convolved_back(const Site& site, const Flow& x, ConvTranspose op) {
  const ValueId weights = site.fixed(1);
  WindowAxis& time = op.window[x.axis - 1];
  const int64_t dropped = fixed_amount(site, time.pad_before);
  if (dropped < 0) throw Obstacle{"adds frames before a clip"};
  const int64_t earlier = (time.span() - 1) / time.stride;
  const Flow windows = site.flows.windows(site.flows.padded(x, earlier, 0, 0), earlier + 1, 1).flow;
  Flow y = upsampled(site, windows, time.stride, dropped);
  time.pad_before = earlier * time.stride;
  time.pad_after = time.span() - time.stride;
  y.value = site.flows.add(op, {y.value, weights});
  return y;
}

bool repeats_frames(const Resize& op) {
  using enum Resize::Coordinates;
  if (op.interpolation != Interpolation::kNearest) return false;
  if (op.rounding == Resize::Rounding::kFloor)
    return op.coordinates == kAsymmetric || op.coordinates == kTfHalfPixelForNearest;
  return op.rounding != Resize::Rounding::kCeil &&
         (op.coordinates == kHalfPixel || op.coordinates == kPytorchHalfPixel ||
          op.coordinates == kHalfPixelSymmetric);
}

Results resized(const Site& site, const Flow& given, Resize op) {
  const auto time = std::ranges::find(op.axes, given.axis, &Resize::Axis::axis);
  if (time == op.axes.end()) return {};
  const auto ratio =
      exact_quotient(time->extent, site.source.shape(site.node.inputs[0])[given.axis]);
  const int64_t factor = ratio && ratio->is_constant() ? ratio->value() : 0;
  const bool is_whole =
      factor > 0 && (time->scale == 0 || time->scale == static_cast<double>(factor));
  const bool keeps_places = op.coordinates < Resize::Coordinates::kTfHalfPixelForNearest;
  if (is_whole && factor == 1 && keeps_places) return {};
  if (!is_whole || !repeats_frames(op)) throw Obstacle{"resamples time by the length of the clip"};
  Flow y = upsampled(site, site.flows.settled(site.flows.unmerged(given)), factor, 0);
  time->extent = y.frames;
  y.value = site.flows.add(op, {y.value});
  return {y};
}

Results sliced(const Site& site, const Flow& given, const Slice& op) {
  const Slice::Range time = op.ranges[given.axis];
  const Dim& whole = site.source.shape(site.node.inputs[0])[given.axis];
  if (time.start == 0 && time.count == whole) return {};
  const std::optional<int64_t> first = site.flows.for_long_clips(time.start);
  if (time.count == 1 || !first || !site.flows.is_endless(time.count))
    throw Obstacle{"picks frames by their place in the clip"};
  if (time.step < 0) throw Obstacle{"reverses time"};
  Flow y = site.flows.unmerged(given);
  const int64_t start = *first;
  for (int axis = 0; axis < std::ssize(op.ranges); ++axis) {
    if (axis != y.axis) y.value = site.flows.slice(y.value, axis, op.ranges[axis]);
  }
  y.delay = checked_add(y.delay, checked_multiply(start, y.gap));
  y.exact = y.exact - start;
  if (y.fill) y.fill->count -= start;
  if (y.fill && y.fill->count <= 0) y.fill.reset();
  if (time.step > 1) {
    const Flows::Windows windows = site.flows.windows(y, 1, time.step);
    y = windows.flow;
    y.value = site.flows.slice(y.value, y.axis, {0, y.frames, windows.stride});
  }
  y.length = time.count;
  return {y};
}

Results padded(const Site& site, const Flow& given, Pad op) {
  const int64_t before = fixed_amount(site, std::exchange(op.before[given.axis], 0));
  const Dim after = std::exchange(op.after[given.axis], 0);
  if (before == 0 && after == 0) return {};
  const bool is_constant = op.mode == Pad::Mode::kConstant;
  const auto value = is_constant ? uniform_value(site.source, site.node.inputs[1]) : std::nullopt;
  if (before > 0 && !value && op.mode != Pad::Mode::kEdge)
    throw Obstacle{"pads the start of a clip with later frames, or with a computed value"};
  Flow x = site.flows.unmerged(given);
  if (const Shape none(op.before.size(), 0); op.before != none || op.after != none) {
    x = site.flows.settled(x);
    x.value =
        is_constant ? site.flows.add(op, {x.value, site.fixed(1)}) : site.flows.add(op, {x.value});
  }
  return {site.flows.padded(x, before, after, value)};
}

// As a Pad, if that is what it spells.
Results joined(const Site& site, int axis) {
  const std::vector<ValueId>& parts = site.node.inputs;
  size_t first = 0;
  while (!site.fate(first).flow) ++first;
  if (site.flow(first).axis != axis) return {};
  Flow y = site.flows.unmerged(site.flow(first));
  for (size_t i = first; i-- > 0;) {
    const std::optional<double> value = uniform_value(site.source, parts[i]);
    if (!value)
      throw Obstacle{"starts a clip with frames that are neither a constant nor its first"};
    y = site.flows.padded(y, fixed_amount(site, site.source.shape(parts[i])[axis]), 0, value);
  }
  y.length = site.result_shape()[axis];
  return {y};
}

Flow summed(const Site& site, const Flow& given, const Cumulate& op) {
  if (site.flows.slides() || op.reverse || op.exclusive || op.kind != Cumulate::Kind::kSum)
    throw Obstacle{"gathers over the whole of a clip"};
  Flows& flows = site.flows;
  Flow y = flows.settled(flows.unmerged(given));
  Flow from_zero = y;
  from_zero.fill = Fill{0, 0};
  const ValueId own = flows.add(op, {flows.filled(from_zero, y.value, 0)});
  TensorType type = flows.graph().type(own);
  const Dim frames = std::exchange(type.shape[y.axis], 1);
  const ValueId total = flows.add_state(type);
  Expr sum;
  const int first = sum.operand(0, type.element);
  sum.apply(ScalarOp::kAdd, first, sum.operand(1, type.element));
  y.value = flows.add(Map{sum}, {own, total});
  flows.set_next(total, flows.slice(y.value, y.axis, {frames - 1, 1}));
  return y;
}

// With the positions as one more sequence, and the initial states as more invariants. At position 0
// those take the place of whatever earlier frames have left.
Scan restarting(Scan op, const Origin& origin) {
  const Graph& old = *op.body;
  Graph body = old.new_body();
  std::vector<ValueId> inputs;
  ValueId position = 0;
  for (int i = 0; i <= std::ssize(old.inputs()); ++i) {
    if (i == first_invariant(op)) position = add_body_input(body, {DType::kI64, {}});
    if (i < std::ssize(old.inputs()))
      inputs.push_back(add_body_input(body, old.type(old.inputs()[i])));
  }
  std::vector<ValueId> initial;
  for (int i = 0; i < op.states; ++i) initial.push_back(add_body_input(body, body.type(inputs[i])));
  for (int i = 0; i < op.states; ++i) {
    const TensorType type = body.type(inputs[i]);
    Expr expr;
    const int place = expr.operand(0, DType::kI64);
    const int restarts = expr.apply(ScalarOp::kLessEqual, place, expr.integer(0, DType::kI64));
    const int fresh = expr.operand(1, type.element);
    expr.apply(ScalarOp::kSelect, restarts, fresh, expr.operand(2, type.element));
    const ValueId spread = body.add(Reshape{Shape(type.rank(), 1)}, {position}, origin);
    inputs[i] = body.add(Map{expr}, {spread, initial[i], inputs[i]}, origin);
  }
  for (const ValueId output : add_nodes_of(old, body, inputs)) add_body_output(body, output);
  op.body = std::make_shared<Graph>(std::move(body));
  op.sequence_axes.push_back(0);
  return op;
}

Results scanned(const Site& site, const Scan& op) {
  Flows& flows = site.flows;
  if (flows.slides()) throw Obstacle{"starts afresh with each clip"};
  if (op.reverse) throw Obstacle{"runs backwards through time"};
  for (int i = first_sequence(op); i < first_invariant(op); ++i) {
    const Flow x = site.flow(i);
    if (x.is_merged() || x.axis != op.sequence_axes[i - first_sequence(op)])
      throw Obstacle{"loops over something else than time"};
  }
  std::vector<ValueId> initial;
  std::vector<ValueId> invariants;
  bool starts_at_zero = true;
  for (int i = 0; i < op.states; ++i) {
    initial.push_back(site.fixed(i));
    starts_at_zero &= uniform_value(site.source, site.node.inputs[i]) == 0;
  }
  for (size_t i = first_invariant(op); i < site.node.inputs.size(); ++i)
    invariants.push_back(site.fixed(i));
  const Site::Aligned sequences = site.aligned(first_sequence(op), first_invariant(op));
  Flow y = sequences.flow;

  std::vector<ValueId> inputs;
  for (const ValueId value : initial) inputs.push_back(flows.add_state(flows.graph().type(value)));
  inputs.insert(inputs.end(), sequences.values.begin(), sequences.values.end());
  const bool restarts = !starts_at_zero || y.delay != 0;
  if (restarts) {
    y.axis = 0;
    inputs.push_back(flows.positions(y, 0, y.frames, 1));
    invariants.insert(invariants.end(), initial.begin(), initial.end());
  }
  inputs.insert(inputs.end(), invariants.begin(), invariants.end());
  ValueId next = flows.add(restarts ? restarting(op, site.node.origin) : op, inputs);
  for (int i = 0; i < op.states; ++i) flows.set_next(inputs[i], next++);
  Results results(op.states);
  for (const int axis : op.output_axes) {
    y.value = next++;
    y.axis = axis;
    results.emplace_back(y);
  }
  return results;
}

}  // namespace

Results along_time(const Site& site) {
  const Node& node = site.node;
  if (const auto* op = node.as<Scan>()) return scanned(site, *op);
  if (const auto* op = node.as<Concat>()) return joined(site, op->axis);
  if (!site.fate(0).flow) return {};
  const Flow x = site.flow();
  if (const auto* op = node.as<Slice>()) return sliced(site, x, *op);
  if (const auto* op = node.as<Pad>()) return padded(site, x, *op);
  if (const auto* op = node.as<Resize>()) return resized(site, x, *op);
  if (const auto* op = node.as<Cumulate>(); op != nullptr && op->axis == x.axis)
    return {summed(site, x, *op)};
  if (x.axis == 0 || x.axis + 1 == site.source.type(node.inputs[0]).rank()) return {};
  if (const auto* op = node.as<Conv>()) return {convolved(site, site.flows.unmerged(x), *op)};
  if (const auto* op = node.as<Pool>()) return {pooled(site, site.flows.unmerged(x), *op)};
  if (const auto* op = node.as<ConvTranspose>())
    return {convolved_back(site, site.flows.unmerged(x), *op)};
  return {};
}

}  // namespace cuboid::passes::streams
