#include "import/common/padded.hpp"

#include <algorithm>

#include "import/common/counts.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer {
namespace {

using Operation = Dim::Operation;

Scalar floor_div(Scalar a, Scalar b) { return (a - a.apply(ScalarOp::kMod, b)) / b; }
Scalar min(Scalar a, Scalar b) { return a.apply(ScalarOp::kMin, b); }
Scalar max(Scalar a, Scalar b) { return a.apply(ScalarOp::kMax, b); }

template <typename Number>
Number combined(Operation operation, const Number& a, const Number& b) {
  switch (operation) {
    case Operation::kAdd:
      return a + b;
    case Operation::kMultiply:
      return a * b;
    case Operation::kFloorDiv:
      return floor_div(a, b);
    case Operation::kMin:
      return min(a, b);
    case Operation::kMax:
      break;
  }
  return max(a, b);
}

// Positions that only padding asks for may lie anywhere.
Value take_clamped(Value x, Value positions, int axis) {
  const Value last = x.builder().dim_scalar(x.extent(axis) - 1);
  return take(
      x,
      map(positions, last, [](Scalar at, Scalar end) { return max(min(at, end), at.number(0)); }),
      axis);
}

Shape without_ones(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

}  // namespace

Value with_length(Value x, int axis, const Dim& length) {
  Shape after(x.rank(), 0);
  after[axis] = max(length - x.extent(axis), 0);
  if (after[axis] != Dim(0)) {
    x = x.builder().add(Pad{Pad::Mode::kConstant, Shape(x.rank(), 0), after},
                        {x, x.builder().scalar(0, x.type())});
  }
  return slice_axis(x, axis, 0, length);
}

Dim Padding::substituted(const Dim& dim, const std::vector<Dim>& counts) const {
  if (!facts_.is_counted(dim)) return dim;
  if (const auto symbol = dim.as_symbol()) return counts.at(*symbol - facts_.first_symbol) + 1;
  const auto [operation, left, right] = dim.outermost();
  return combined(operation, substituted(left, counts), substituted(right, counts));
}

// Whether it never falls as a count grows, as far as its spelling shows.
bool Padding::rises(const Dim& dim) const {
  if (!facts_.is_counted(dim) || dim.as_symbol()) return true;
  const auto [operation, left, right] = dim.outermost();
  if (!rises(left) || !rises(right)) return false;
  const auto is_natural = [](const Dim& factor) { return factor.lower_bound().value_or(-1) >= 0; };
  if (operation == Operation::kMultiply) return is_natural(left) && is_natural(right);
  return operation != Operation::kFloorDiv || (!facts_.is_counted(right) && is_natural(right));
}

Dim Padding::bound(const Dim& dim) {
  if (!facts_.is_counted(dim)) return dim;
  if (const auto found = bounds_.find(dim.encode()); found != bounds_.end()) return found->second;
  const auto next_symbol = [&] { return facts_.first_symbol + static_cast<int>(highest_.size()); };
  while (has_symbol(dim, next_symbol(), INT32_MAX))
    highest_.push_back(bound(facts_.counts.at(highest_.size()).bound));

  Dim most = substituted(dim, highest_);
  if (!rises(dim)) {
    // Such as what a count leaves of a length. Its largest value is likely at a corner.
    most = max(most, substituted(dim, Shape(highest_.size(), 0)));
    for (int i = 0; i < std::ssize(highest_); ++i) {
      if (!has_symbol(dim, facts_.first_symbol + i, facts_.first_symbol + i + 1)) continue;
      Shape corner = highest_;
      corner[i] = 0;
      most = max(most, substituted(dim, corner));
    }
    if (!is_known(dim)) return most;  // behind a problem
    check_at_run(
        binary(ScalarOp::kLessEqual, actual(dim), target_.dim_scalar(most)),
        text("an extent that depends on the data must be at most {}", target_.describe(most)));
  }
  return bounds_[dim.encode()] = most;
}

Shape Padding::bound(const Shape& shape) {
  Shape bounds;
  for (const Dim& extent : shape) bounds.push_back(bound(extent));
  return bounds;
}

bool Padding::is_known(const Dim& dim) const {
  if (!facts_.is_counted(dim)) return true;
  if (const auto symbol = dim.as_symbol())
    return values_[facts_.counts[*symbol - facts_.first_symbol].value].has_value();
  const auto [operation, left, right] = dim.outermost();
  return is_known(left) && is_known(right);
}

Value Padding::actual(const Dim& dim) {
  if (!facts_.is_counted(dim)) return target_.dim_scalar(dim);
  if (const auto found = actuals_.find(dim.encode()); found != actuals_.end()) return found->second;
  const auto count_of = [&](int symbol) {
    return values_[facts_.counts[symbol - facts_.first_symbol].value].value();
  };
  const Value value = [&] {
    if (const auto symbol = (dim + 1).as_symbol()) return count_of(*symbol);
    if (const auto symbol = dim.as_symbol()) return count_of(*symbol) + target_.dim_scalar(1);
    const auto parts = dim.outermost();
    const Value left = actual(std::get<1>(parts));
    return map(left, actual(std::get<2>(parts)),
               [&](Scalar a, Scalar b) { return combined(std::get<0>(parts), a, b); });
  }();
  actuals_.emplace(dim.encode(), value);
  return value;
}

std::optional<Value> Padding::is_real(const Shape& shape, const std::vector<int>& axes) {
  std::optional<Value> all;
  for (const int axis : axes) {
    if (!facts_.is_counted(shape[axis])) continue;
    const Value positions = iota(target_, bound(shape[axis]), axis, static_cast<int>(shape.size()));
    const Value own = binary(ScalarOp::kLess, positions, actual(shape[axis]));
    all = all ? binary(ScalarOp::kAnd, *all, own) : own;
  }
  return all;
}

Value Padding::filled(const Padded& x, const std::vector<int>& axes, double fill) {
  const std::optional<Value> real = is_real(x.shape, axes);
  if (!real) return x.value;
  return map(*real, x.value,
             [&](Scalar keeps, Scalar v) { return keeps.select(v, v.number(fill)); });
}

Value Padding::fitted(const Padded& x, const Shape& shape) {
  Value value = x.value;
  for (int axis = 0; axis < value.rank(); ++axis) {
    const bool has_padding = facts_.is_counted(x.shape[axis]) || facts_.is_counted(shape[axis]);
    if (has_padding && x.shape[axis] != Dim(1))
      value = with_length(value, axis, bound(shape[axis]));
  }
  return value;
}

// For each element of a padded `to`, where the same row-major element lies in a padded `from`.
Value Padding::sources(const Shape& from, const Shape& to) {
  const int rank = static_cast<int>(to.size());
  Value rest = iota(target_, bound(to[0]), 0, rank);
  for (int axis = 1; axis < rank; ++axis)
    rest = (rest * actual(to[axis])) + iota(target_, bound(to[axis]), axis, rank);
  Value offset = target_.dim_scalar(0);
  Dim stride = 1;
  for (size_t axis = from.size() - 1; axis > 0; --axis) {
    const Value extent = actual(from[axis]);
    offset = offset + (binary(ScalarOp::kMod, rest, extent) * target_.dim_scalar(stride));
    rest = rest / extent;
    stride = stride * bound(from[axis]);
  }
  return reshape(offset + (rest * target_.dim_scalar(stride)), {element_count(bound(to))});
}

Value Padding::reshaped(const Padded& x, const Shape& shape) {
  // Only the axes between those that both shapes start and end with are regrouped.
  Shape from = without_ones(x.shape);
  Shape to = without_ones(shape);
  Dim outer = 1;
  Dim inner = 1;
  while (!from.empty() && !to.empty() && from.back() == to.back()) {
    inner = inner * bound(from.back());
    from.pop_back();
    to.pop_back();
  }
  while (!from.empty() && !to.empty() && from.front() == to.front()) {
    outer = outer * bound(from.front());
    from.erase(from.begin());
    to.erase(to.begin());
  }
  if (!facts_.is_counted(from) && !facts_.is_counted(to)) return reshape(x.value, bound(shape));
  if (from.empty()) from = {1};
  if (to.empty()) to = {1};
  const Value flat = reshape(x.value, {outer, element_count(bound(from)), inner});
  const bool has_gaps = facts_.is_counted(Shape(from.begin() + 1, from.end())) ||
                        facts_.is_counted(Shape(to.begin() + 1, to.end()));
  return reshape(has_gaps ? take_clamped(flat, sources(from, to), 1)
                          : with_length(flat, 1, element_count(bound(to))),
                 bound(shape));
}

Value Padding::sliced(const Padded& x, const Slice& op) {
  Value value = x.value;
  for (int axis = 0; axis < value.rank(); ++axis) {
    const auto& [start, count, step] = op.ranges[axis];
    const Dim length = bound(count);
    if (!facts_.is_counted(Shape{start, count, x.shape[axis]})) {
      value = slice_axis(value, axis, start, count, step);
    } else if (start == Dim(0) && step == 1) {
      value = with_length(value, axis, length);
    } else {
      const Value steps = iota(target_, length) * target_.dim_scalar(step);
      value = take_clamped(value, steps + actual(start), axis);
    }
  }
  return value;
}

Value Padding::concatenated(const std::vector<Padded>& parts, int axis, const Shape& result) {
  std::vector<Value> values;
  std::optional<Value> positions;
  const Value wanted = iota(target_, bound(result[axis]));
  Dim start = 0;
  Dim padded_start = 0;
  for (const Padded& part : parts) {
    Shape shape = result;
    shape[axis] = part.shape[axis];
    values.push_back(fitted(part, shape));
    if (start != padded_start) {
      positions = map_all(
          {wanted, actual(start), target_.dim_scalar(padded_start), positions.value_or(wanted)},
          [](std::span<const Scalar> x) { return (x[0] < x[1]).select(x[3], x[0] - x[1] + x[2]); });
    }
    start = start + part.shape[axis];
    padded_start = padded_start + values.back().extent(axis);
  }
  const Value whole = concat(values, axis);
  return positions ? take_clamped(whole, *positions, axis)
                   : with_length(whole, axis, bound(result[axis]));
}

Value Padding::surrounded(const Padded& x, const Pad& op, std::optional<Value> fill) {
  Value value = x.value;
  Shape before = op.before;
  Shape after = op.after;
  for (int axis = 0; axis < value.rank(); ++axis) {
    const Dim extent = x.shape[axis];
    const Dim grown = before[axis] + extent + after[axis];
    if (grown == extent || !facts_.is_counted(Shape{before[axis], extent, after[axis]})) continue;
    if (!fill) refuse("it repeats the edge of an axis whose extent depends on the data");
    const Value at = iota(target_, bound(grown)) - actual(before[axis]);
    value = before[axis] == Dim(0) ? with_length(value, axis, bound(grown))
                                   : take_clamped(value, at, axis);
    value = map_all({along_axis(at, axis, value.rank()), actual(extent), value, *fill},
                    [](std::span<const Scalar> v) {
                      return (v[0] < 0).apply(ScalarOp::kOr, v[1] <= v[0]).select(v[3], v[2]);
                    });
    before[axis] = after[axis] = 0;
  }
  return pad(value, op.mode, before, after, fill);
}

}  // namespace cuboid::importer
