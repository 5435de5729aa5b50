#include "passes/streams/flows.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "ir/states.hpp"

namespace cuboid::passes::streams {

Dim count_before(const Shape& shape, int axis) {
  return element_count(Shape(shape.begin(), shape.begin() + axis));
}

Dim count_after(const Shape& shape, int axis) {
  return element_count(Shape(shape.begin() + axis + 1, shape.end()));
}

std::optional<Dim> exact_quotient(const Dim& whole, const Dim& part) {
  if (part == 0) return std::nullopt;
  const Dim quotient = whole == part ? Dim(1) : floor_div(whole, part);
  return quotient * part == whole ? std::optional(quotient) : std::nullopt;
}

bool Flows::is_timed(const Dim& dim) const { return mentions(dim, clip_.symbol); }

bool Flows::is_always_at_least(const Dim& left, const Dim& right) const {
  return std::ranges::all_of(clip_.samples, [&](const std::vector<int64_t>& symbols) {
    return left.evaluate(symbols) >= right.evaluate(symbols);
  });
}

std::optional<int64_t> Flows::for_long_clips(const Dim& dim) const {
  for (int symbol = 0; symbol < std::ssize(clip_.samples.front()); ++symbol) {
    if (symbol != clip_.symbol && mentions(dim, symbol)) return std::nullopt;
  }
  const int64_t value = dim.evaluate(clip_.samples.front());
  if (is_always_at_least(dim, value) && is_always_at_least(value, dim)) return value;
  return std::nullopt;
}

bool Flows::is_endless(const Dim& length) const {
  return clip_.length.is_constant() ||
         length.evaluate(clip_.samples.back()) > length.evaluate(clip_.samples.front());
}

int64_t Flows::frames_in(const Dim& frames, int64_t push) const {
  std::vector<int64_t> symbols = clip_.samples.front();
  if (!slides()) symbols[clip_.symbol] = push;
  return frames.evaluate(symbols);
}

bool Flows::have_one_pace(const Flow& a, const Flow& b) const {
  return a.gap == b.gap &&
         frames_in(a.frames, shortest_push_) == frames_in(b.frames, shortest_push_);
}

ValueId Flows::add(Op op, std::vector<ValueId> inputs) {
  return graph_.add(std::move(op), std::move(inputs), origin_);
}

ValueId Flows::slice(ValueId value, int axis, const Slice::Range& range) {
  if (range.start == 0 && range.count == graph_.shape(value)[axis]) return value;
  Slice op;
  for (const Dim& extent : graph_.shape(value)) op.ranges.push_back({0, extent});
  op.ranges[axis] = range;
  return add(op, {value});
}

ValueId Flows::add_state(TensorType type) {
  const std::string owner = origin_.names.empty() ? "" : origin_.names.back() + "/";
  const ValueId state = graph_.add_state(text("{}past_{}", owner, next_.size()), std::move(type));
  return next_[state] = state;
}

void Flows::add_state_outputs() {
  for (const auto& [state, next] : next_)
    graph_.add_output(graph_.producer(state).origin.names.front() + "/next", next);
}

Flows::History Flows::history_of(const Flow& x, int64_t frames) {
  if (frames <= 0) return {0, x.value};
  History& known = histories_[x.value];
  if (known.frames >= frames) return known;
  TensorType type = graph_.type(x.value);
  const Dim present = std::exchange(type.shape[x.axis], frames);
  const ValueId past = add_state(type);
  known = {frames, add(Concat{x.axis}, {past, x.value})};
  set_next(past, slice(known.window, x.axis, {present, frames}));
  return known;
}

ValueId Flows::frames_before(const Dim& frames) {
  const auto [entry, is_new] = counters_.emplace(frames.to_text(), 0);
  if (!is_new) return entry->second;
  Expr sum;
  const int before = sum.operand(0, DType::kI64);
  sum.apply(ScalarOp::kAdd, before, sum.operand(1, DType::kI64));
  entry->second = add_state({DType::kI64, {1}});
  set_next(entry->second, add(Map{sum}, {entry->second, add(DimValues{{1}, {frames}}, {})}));
  return entry->second;
}

ValueId Flows::positions(const Flow& x, int64_t start, const Dim& count, int rank) {
  Expr sum;
  const int before = sum.operand(0, DType::kI64);
  const int frame = sum.apply(ScalarOp::kAdd, before, sum.operand(1, DType::kI64));
  sum.apply(ScalarOp::kAdd, frame, sum.integer(start - x.delay, DType::kI64));
  Shape shape(rank, 1);
  shape[x.axis] = count;
  const ValueId counter = frames_before(x.frames);
  return add(Reshape{shape}, {add(Map{sum}, {counter, add(Iota{count}, {})})});
}

ValueId Flows::filled(const Flow& x, ValueId window, int64_t start) {
  // The zeros that a history starts with lie just where this fill belongs.
  if (!x.fill || (x.fill->value == 0 && x.delay + x.fill->count == 0)) return window;
  const TensorType type = graph_.type(window);
  const Dim count = type.shape[x.axis];
  const ValueId places = positions(x, start, count, type.rank());
  Expr expr;
  const int position = expr.operand(0, DType::kI64);
  const int first_real = expr.integer(x.fill->count, DType::kI64);
  if (x.fill->value) {
    const int is_fill = expr.apply(ScalarOp::kLess, position, first_real);
    const int fill = expr.real(*x.fill->value, type.element);
    expr.apply(ScalarOp::kSelect, is_fill, fill, expr.operand(1, type.element));
    return add(Map{expr}, {places, window});
  }
  const int wanted = expr.apply(ScalarOp::kMax, position, first_real);
  const int held = expr.apply(ScalarOp::kMin, wanted, expr.operand(2, DType::kI64));
  expr.apply(ScalarOp::kSub, held, expr.operand(1, DType::kI64));
  const ValueId first = slice(places, x.axis, {0, 1});
  const ValueId last = slice(places, x.axis, {count - 1, 1});
  return add(Gather{x.axis}, {window, add(Map{expr}, {places, first, last})});
}

ValueId Flows::frames_of(const Flow& x, int64_t start, const Dim& count, int64_t step) {
  if (!x.is_merged()) {
    const History history = history_of(x, -start);
    const ValueId window = filled(x, history.window, -history.frames);
    return slice(window, x.axis, {start + history.frames, count, step});
  }
  if (start == 0 && count == x.frames) return x.value;
  Shape shape = graph_.shape(x.value);
  Flow apart = x;
  apart.axis = 1;
  apart.outer = apart.inner = 1;
  apart.value = add(Reshape{{count_before(shape, x.axis) * x.outer, x.frames,
                             x.inner * count_after(shape, x.axis)}},
                    {x.value});
  shape[x.axis] = x.outer * count * x.inner;
  return add(Reshape{shape}, {frames_of(apart, start, count, step)});
}

// A fill that repeats a frame must wait for it.
int64_t Flows::earliest_delay(const Flow& x) {
  return x.fill && !x.fill->value ? x.delay + x.fill->count : std::max<int64_t>(x.delay, 0);
}

Flow Flows::delayed(Flow x, int64_t delay) {
  x.value = frames_of(x, x.delay - delay, x.frames);
  x.delay = delay;
  x.fill.reset();
  return x;
}

Flow Flows::padded(Flow x, int64_t before, const Dim& after, std::optional<double> value) {
  if (before != 0 && slides()) throw Obstacle{"pads the start of each clip"};
  x.length = x.length + before + after;
  if (before == 0) return x;
  if (x.fill && x.fill->value != value) x = settled(x);
  x.fill = Fill{before + (x.fill ? x.fill->count : 0), value};
  x.delay -= before;
  x.exact = x.exact + before;
  return x;
}

Flows::Windows Flows::windows(const Flow& x, int64_t span, int64_t stride) {
  const int64_t reach = checked_multiply(span - 1, x.gap);
  const int64_t apart = checked_multiply(stride, x.gap);
  const int64_t taken = slides() ? std::gcd(x.frames.value(), apart) : apart;
  shortest_push_ = checked_multiply(shortest_push_,
                                    taken / std::gcd(frames_in(x.frames, shortest_push_), taken));
  Flow y = x;
  y.frames = floor_div(x.frames, taken);
  y.delay = std::max(checked_add(x.delay, reach), earliest_delay(x)) / taken;
  y.gap = apart / taken;
  y.fill.reset();
  y.exact = floor_div(x.exact - span, stride) + 1;
  y.value = frames_of(x, x.delay - (y.delay * taken), ((y.frames - 1) * taken) + reach + 1);
  return {y, taken};
}

Flow Flows::unmerged(Flow x) {
  if (!x.is_merged()) return x;
  if (x.outer != 1 || !x.inner.is_constant() || x.gap != 1)
    throw Obstacle{"works along an axis in which a Reshape has mixed time with something else"};
  const int64_t factor = std::exchange(x.inner, 1).value();
  x.frames = x.frames * factor;
  x.delay = checked_multiply(x.delay, factor);
  x.length = x.length * factor;
  x.exact = x.exact * factor;
  return x;
}

}  // namespace cuboid::passes::streams
