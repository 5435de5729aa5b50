#include "import/common/layout.hpp"

#include <algorithm>
#include <numeric>

#include "import/common/symbolic.hpp"

namespace cuboid::importer {
namespace {

// Exporters spell an open end as a huge number, and the smallest in use is 10^9.
constexpr int64_t kOpenEnd = 1'000'000'000;

// An index that may count from the end, limited to [lowest, extent + lowest].
Dim clamped_index(GraphBuilder& builder, const Dim& index, const Dim& extent, int64_t lowest) {
  Dim highest = extent + lowest;
  if (index.is_constant() && !extent.is_constant()) {
    if (index.value() >= kOpenEnd) return highest;
    if (index.value() <= -kOpenEnd) return lowest;
  }
  if (index == Dim(0) && lowest == 0) return 0;
  if (builder.assume_at_least(index, 0)) return builder.smaller(index, highest);
  if (const auto most = index.upper_bound(); most && *most < 0) {
    return builder.larger(index + extent, lowest);
  }
  return min(max(index + (less_than(index, 0) * extent), lowest), highest);
}

}  // namespace

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> checked_axes(std::span<const int64_t> axes, int rank) {
  std::vector<int> result;
  for (const int64_t axis : axes) {
    const int checked = checked_axis(axis, rank);
    if (std::count(result.begin(), result.end(), checked) != 0) {
      fail("the axes {} name one axis twice", to_text(axes));
    }
    result.push_back(checked);
  }
  return result;
}

std::vector<int> axis_range(int first, int end) {
  std::vector<int> axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape subshape(const Shape& shape, int first, int end) {
  if (first < 0 || first > end || end > std::ssize(shape)) {
    fail("an operand of rank {} has too few axes", shape.size());
  }
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(Shape head, const Shape& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

int64_t fixed_extent(Value x, int axis, std::string_view what) {
  const Dim extent = x.extent(axis);
  if (!extent.is_constant()) {
    refuse(text("{} must be fixed, but is {}", what, x.builder().describe(extent)), kPinShapes);
  }
  return extent.value();
}

Value reshape(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (const auto source = x.source_through<Reshape>()) {
    // A reshape to a plainer spelling of the same extents is worth keeping.
    if (element_count(source->shape()) == element_count(x.shape())) return reshape(*source, shape);
  }
  if (const auto tensor = x.constant();
      tensor && is_static(shape) && std::ssize(shape) <= kMaxRank) {
    const Extents extents = evaluate(shape, {});
    if (element_count(extents) == tensor->count()) {
      return x.builder().constant(tensor->reshaped(extents));
    }
  }
  return x.builder().add(Reshape{shape}, {x});
}

Value reshape_inferring(Value x, Shape shape) {
  const auto open = std::find(shape.begin(), shape.end(), Dim(-1));
  if (open == shape.end()) return reshape(x, shape);
  const std::string wanted = x.builder().describe(shape);

  // Cancelling equal extents first keeps the quotient plain.
  Shape left = x.shape();
  Dim divisor = 1;
  for (auto extent = shape.begin(); extent != shape.end(); ++extent) {
    if (extent == open) continue;
    if (extent->is_constant() && extent->value() <= 0) {
      fail("the -1 in the shape {} cannot be worked out", wanted);
    }
    if (const auto same = std::find(left.begin(), left.end(), *extent); same != left.end()) {
      left.erase(same);
    } else {
      divisor = divisor * *extent;
    }
  }
  *open = floor_div(element_count(left), divisor);
  if (is_static(shape) && is_static(x.shape()) &&
      element_count(shape) != element_count(x.shape())) {
    fail("{} cannot be reshaped to {}", x.to_text(), wanted);
  }
  return reshape(x, shape);
}

Value with_rank(Value x, int rank) {
  if (x.rank() > rank) fail("{} has more than the {} axes expected", x.to_text(), rank);
  return reshape(x, joined(Shape(rank - x.rank(), 1), x.shape()));
}

Value with_extent(Value x, int axis, const Dim& extent, std::string_view what) {
  x.builder().require_equal(x.extent(axis), extent, what);
  if (extent.complexity() >= x.extent(axis).complexity()) return x;
  Shape shape = x.shape();
  shape[checked_axis(axis, x.rank())] = extent;
  return reshape(x, shape);
}

Value along_axis(Value vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[checked_axis(axis, rank)] = element_count(vector.shape());
  return reshape(vector, shape);
}

Value squeeze(Value x, const std::vector<int>& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::count(axes.begin(), axes.end(), axis) == 0) {
      shape.push_back(x.extent(axis));
    } else {
      x.builder().require_equal(x.extent(axis), 1, "a squeezed extent and 1");
    }
  }
  return reshape(x, shape);
}

Value unsqueeze(Value x, std::vector<int> result_axes) {
  std::sort(result_axes.begin(), result_axes.end());
  Shape shape = x.shape();
  for (const int axis : result_axes) {
    shape.insert(shape.begin() + checked_axis(axis, static_cast<int>(shape.size()) + 1), 1);
  }
  return reshape(x, shape);
}

Value transpose(Value x, const std::vector<int>& permutation) {
  if (permutation == axis_range(0, x.rank())) return x;
  return x.builder().add(Transpose{permutation}, {x});
}

Value move_axis(Value x, int from, int to) {
  from = checked_axis(from, x.rank());
  std::vector<int> permutation = axis_range(0, x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + checked_axis(to, x.rank()), from);
  return transpose(x, permutation);
}

Value to_channels_last(Value x) { return move_axis(x, 1, -1); }
Value to_channels_first(Value x) { return move_axis(x, -1, 1); }

Slice::Range python_range(GraphBuilder& builder, const Dim& extent, const Dim& begin,
                          const Dim& end, int64_t step) {
  if (step == 0) fail("a slice's step must not be 0");
  constexpr int64_t kLongestStep = int64_t{1} << 48;  // beyond every extent, and safe to add to
  step = std::clamp(step, -kLongestStep, kLongestStep);
  const int64_t lowest = step > 0 ? 0 : -1;
  const Dim first = clamped_index(builder, begin, extent, lowest);
  const Dim last = clamped_index(builder, end, extent, lowest);
  const Dim span = step > 0 ? last - first : first - last;
  const Dim count = span == extent ? span : builder.larger(span, 0);
  const Dim steps = ceil_div(count, Dim(std::abs(step)));
  if (steps == Dim(0)) return {0, 0, 1};
  return {first, steps, steps == Dim(1) ? 1 : step};
}

std::vector<Slice::Range> whole_ranges(const Shape& shape) {
  std::vector<Slice::Range> ranges;
  for (const Dim& extent : shape) ranges.push_back({0, extent, 1});
  return ranges;
}

Value slice(Value x, const std::vector<Slice::Range>& ranges) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Slice::Range& range = ranges[axis];
    if (range.start != Dim(0) || range.count != x.extent(axis) || range.step != 1) {
      return x.builder().add(Slice{ranges}, {x});
    }
  }
  return x;
}

Value slice_axis(Value x, int axis, const Dim& start, const Dim& count, int64_t step) {
  auto ranges = whole_ranges(x.shape());
  ranges[checked_axis(axis, x.rank())] = {start, count, step};
  return slice(x, ranges);
}

std::vector<Value> split(Value x, int axis, const std::vector<Dim>& sizes) {
  x.builder().require_equal(std::accumulate(sizes.begin(), sizes.end(), Dim(0)), x.extent(axis),
                            "the sum of the parts and the extent being split");
  std::vector<Value> parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(slice_axis(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

Value concat(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  std::vector<Value> filled;
  for (const Value& part : parts) {
    // PyTorch lets a tensor of shape [0] join one of any rank.
    if (part.shape() != Shape{0} && part.extent(axis) != Dim(0)) filled.push_back(part);
  }
  if (filled.empty()) return parts.front();
  if (filled.size() == 1) return filled.front();
  return filled.front().builder().add(Concat{checked_axis(axis, filled.front().rank())}, filled);
}

// Cropping comes first, so that a reflection never shows what was cropped. A constant border comes
// first instead when the crop may be longer than the axis.
Value pad(Value x, Pad::Mode mode, std::vector<Dim> before, std::vector<Dim> after,
          std::optional<Value> fill) {
  GraphBuilder& builder = x.builder();
  const auto take_crop = [&](Dim& amount) {
    if (builder.assume_at_least(amount, 0)) return Dim(0);
    Dim crop = max(-amount, 0);
    amount = amount + crop;
    return crop;
  };
  auto kept = whole_ranges(x.shape());
  bool pads_first = false;
  for (int axis = 0; axis < x.rank(); ++axis) {
    kept[axis].start = take_crop(before[axis]);
    kept[axis].count = x.extent(axis) - kept[axis].start - take_crop(after[axis]);
    const bool may_run_out =
        kept[axis].count != x.extent(axis) && kept[axis].count.lower_bound().value_or(-1) < 0;
    pads_first = pads_first || (may_run_out && mode == Pad::Mode::kConstant);
  }
  const auto cropped = [&](Value v) {
    for (const Slice::Range& range : kept) {
      builder.require_at_least(range.count, 0, "what negative pads leave of an axis");
    }
    return slice(v, kept);
  };
  const auto grown = [&](Value v) {
    if (before == Shape(v.rank(), 0) && after == before) return v;
    std::vector<Value> inputs = {v};
    if (mode == Pad::Mode::kConstant) {
      inputs.push_back(fill ? reshape(*fill, {}) : builder.scalar(0, v.type()));
    }
    return builder.add(Pad{mode, before, after}, inputs);
  };
  if (!pads_first) return grown(cropped(x));
  for (int axis = 0; axis < x.rank(); ++axis) {
    kept[axis].count = kept[axis].count + before[axis] + after[axis];
  }
  return cropped(grown(x));
}

Value expand(Value x, const Shape& shape) {
  const int rank = std::max(x.rank(), static_cast<int>(shape.size()));
  x = with_rank(x, rank);
  Shape target = joined(Shape(rank - shape.size(), 1), shape);
  for (int axis = 0; axis < rank; ++axis) {
    if (target[axis] == Dim(1)) target[axis] = x.extent(axis);
  }
  return target == x.shape() ? x : x.builder().add(Expand{target}, {x});
}

namespace {

// Repeats along a new axis, put before or after `axis`, and merges the two.
Value repeated(Value x, int axis, int new_axis, const Dim& count) {
  if (count == Dim(1)) return x;
  Shape shape = x.shape();
  shape[axis] = shape[axis] * count;
  if (x.extent(axis) == Dim(1)) return expand(x, shape);
  Shape stretched(x.rank() + 1, 1);
  stretched[new_axis] = count;
  return reshape(expand(unsqueeze(x, {new_axis}), stretched), shape);
}

}  // namespace

Value tile(Value x, const std::vector<Dim>& repeats) {
  if (std::ssize(repeats) != x.rank()) {
    fail("{} needs {} repeats, but has {}", x.to_text(), x.rank(), repeats.size());
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    x.builder().require_at_least(repeats[axis], 0, "a count of repeats");
    x = repeated(x, axis, axis, repeats[axis]);
  }
  return x;
}

Value repeat_each(Value x, int axis, const Dim& count) {
  axis = checked_axis(axis, x.rank());
  return repeated(x, axis, axis + 1, count);
}

Value iota(GraphBuilder& builder, const Dim& length, int axis, int rank) {
  return along_axis(builder.add(Iota{length}, {}), axis, rank);
}

}  // namespace cuboid::importer
