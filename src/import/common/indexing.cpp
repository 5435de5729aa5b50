#include "import/common/indexing.hpp"

#include "import/common/coordinates.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"

namespace cuboid::importer {
namespace {

void check_indices(Value indices) {
  if (!is_integer(indices.type())) fail("indices must be integers, but are {}", indices.to_text());
}

// Constant indices that step evenly are a slice, which needs no bounds check at run time.
std::optional<Slice::Range> as_range(Value indices, const Dim& extent) {
  const auto tensor = indices.constant();
  if (!tensor || tensor->count() == 0) return std::nullopt;
  const int64_t first = tensor->integer(0);
  int64_t step = 1;
  bool even = true;
  for (int64_t i = 0; i < tensor->count(); ++i) {
    const int64_t index = tensor->integer(i);
    const int64_t limit = extent.is_constant() ? extent.value() : int64_t{1} << 48;
    if (index >= limit || index < -limit) {
      fail("index {} is out of range for an extent of {}", index,
           indices.builder().describe(extent));
    }
    if (i == 1) step = index - first;
    even = even && (index < 0) == (first < 0) && (i == 0 || index - tensor->integer(i - 1) == step);
  }
  if (!even || step == 0) return std::nullopt;
  return Slice::Range{first < 0 ? extent + first : Dim(first), tensor->count(), step};
}

// Positions that repeat each element in turn, twice or more, are nearest-neighbour upsampling.
bool repeats_each(const Extents& positions, const Dim& extent) {
  if (!extent.is_constant() || extent.value() < 2) return false;
  const int64_t times = std::ssize(positions) / extent.value();
  if (times < 2 || times * extent.value() != std::ssize(positions)) return false;
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    if (positions[i] != i / times) return false;
  }
  return true;
}

// Keeps the rank. Each of the first axes has only the given positions.
Value take_grid(Value data, const std::vector<Extents>& positions) {
  Resize upsampling{.coordinates = Resize::Coordinates::kAsymmetric,
                    .rounding = Resize::Rounding::kFloor};
  for (int axis = 0; axis < std::ssize(positions); ++axis) {
    const Extents& own = positions[axis];
    if (is_float(data.type()) && repeats_each(own, data.extent(axis))) {
      upsampling.axes.push_back({axis, std::ssize(own)});
    } else {
      const Tensor list = Tensor::of_integers(DType::kI64, {std::ssize(own)}, own);
      data = take(data, data.builder().constant(list), axis);
    }
  }
  return upsampling.axes.empty() ? data : data.builder().add(upsampling, {data});
}

// Row-major positions in `extents` of the coordinates on the last axis, which keeps extent 1. A
// coordinate out of range gives a position out of range, so that the run still fails.
Value flat_positions(Value coordinates, const Shape& extents) {
  GraphBuilder& builder = coordinates.builder();
  if (extents.size() == 1) return coordinates;
  Shape shape = coordinates.shape();
  shape.back() = 1;
  coordinates = cast(coordinates, DType::kI64);
  Value position = builder.dim_scalar(0);
  for (int i = 0; i < std::ssize(extents); ++i) {
    position = map(position, slice_axis(coordinates, -1, i, 1), builder.dim_scalar(extents[i]),
                   [](Scalar so_far, Scalar coordinate, Scalar extent) {
                     const Scalar wrapped =
                         (coordinate < 0).select(coordinate + extent, coordinate);
                     const Scalar is_bad = (wrapped < 0)
                                               .apply(ScalarOp::kOr, extent <= wrapped)
                                               .apply(ScalarOp::kOr, so_far < 0);
                     return is_bad.select(so_far.number(-0x1p62), (so_far * extent) + wrapped);
                   });
  }
  return expand(position, shape);
}

int coordinate_count(Value data, Value indices, int batch_axes) {
  check_indices(indices);
  const int64_t count = fixed_extent(indices, -1, "the number of coordinates in an index");
  if (batch_axes < 0 || batch_axes >= indices.rank() || count > data.rank() - batch_axes) {
    fail("the indices {} do not fit the data {} with {} batch axes", indices.to_text(),
         data.to_text(), batch_axes);
  }
  return static_cast<int>(count);
}

void check_same_rank(Value data, Value indices) {
  check_indices(indices);
  if (data.rank() != indices.rank()) {
    fail("the data {} and the indices {} must have one rank", data.to_text(), indices.to_text());
  }
}

std::optional<std::vector<Slice::Range>> grid_as_box(Value data, Value indices) {
  const auto positions = grid_positions(indices);
  if (!positions) return std::nullopt;
  std::vector<Slice::Range> box = whole_ranges(data.shape());
  for (int axis = 0; axis < std::ssize(*positions); ++axis) {
    const Extents& own = (*positions)[axis];
    const Dim extent = data.extent(axis);
    if (own[0] < 0 || !extent.is_constant() || own[0] > extent.value() - std::ssize(own))
      return std::nullopt;
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      if (own[i] != own[0] + i) return std::nullopt;
    }
    box[axis] = {own[0], std::ssize(own), 1};
  }
  return box;
}

// The box of `data` that known coordinates list in row-major order, if they do.
std::optional<std::vector<Slice::Range>> as_box(Value data, Value indices, int count) {
  const auto tensor = indices.constant();
  if (!tensor) return grid_as_box(data, indices);
  if (tensor->count() == 0) return std::nullopt;
  const int64_t rows = tensor->count() / count;
  std::vector<Slice::Range> box = whole_ranges(data.shape());
  int64_t inner = 1;
  for (int axis = count - 1; axis >= 0; --axis) {
    const int64_t first = tensor->integer(axis);
    const int64_t last = tensor->integer(((rows - 1) * count) + axis);
    const Dim extent = data.extent(axis);
    if (first < 0 || last < first || !extent.is_constant() || last >= extent.value()) {
      return std::nullopt;
    }
    const int64_t length = last - first + 1;
    for (int64_t row = 0; row < rows; ++row) {
      if (tensor->integer((row * count) + axis) != first + (row / inner % length)) {
        return std::nullopt;
      }
    }
    box[axis] = {first, length, 1};
    inner *= length;
  }
  return inner == rows ? std::optional(box) : std::nullopt;
}

// `data` with a box replaced by `inside`, as slices and concatenations from `axis` on.
Value with_box(Value data, const std::vector<Slice::Range>& box, Value inside, int axis = 0) {
  if (axis == data.rank()) return inside;
  const Slice::Range& range = box[axis];
  const Value middle =
      with_box(slice_axis(data, axis, range.start, range.count), box, inside, axis + 1);
  const Dim end = range.start + range.count;
  std::vector<Value> parts;
  if (range.start != Dim(0)) parts.push_back(slice_axis(data, axis, 0, range.start));
  parts.push_back(middle);
  if (end != data.extent(axis)) {
    parts.push_back(slice_axis(data, axis, end, data.extent(axis) - end));
  }
  return concat(parts, axis);
}

// PyTorch transposes the assigned axis to the front, and back afterwards. Working beneath that lets
// the two cancel.
Value assign_box(Value data, const std::vector<Slice::Range>& box, Value inside) {
  const std::optional<Value> source = data.source_through<Transpose>();
  if (!source) return with_box(data, box, inside);
  const std::vector<int> permutation =
      data.builder().graph().producer(data.id()).as<Transpose>()->permutation;
  std::vector<int> back(permutation.size());
  std::vector<Slice::Range> beneath(box.size());
  for (int axis = 0; axis < data.rank(); ++axis) {
    back[permutation[axis]] = axis;
    beneath[permutation[axis]] = box[axis];
  }
  return transpose(with_box(*source, beneath, transpose(inside, back)), permutation);
}

std::vector<Slice::Range> indexed_part(Value data, Value indices, int axis) {
  auto ranges = whole_ranges(indices.shape());
  ranges[axis].count = data.extent(axis);
  return ranges;
}

}  // namespace

Value take(Value data, Value indices, int axis) {
  check_indices(indices);
  const Shape shape = data.shape();
  const Shape result = joined(joined(subshape(shape, 0, axis), indices.shape()),
                              subshape(shape, axis + 1, data.rank()));
  if (const auto range = as_range(indices, shape[axis])) {
    return reshape(slice_axis(data, axis, range->start, range->count, range->step), result);
  }
  return reshape(data.builder().add(Gather{axis}, {data, along_axis(indices, axis, data.rank())}),
                 result);
}

Value gather_elements(Value data, Value indices, int axis) {
  check_same_rank(data, indices);
  return data.builder().add(Gather{axis},
                            {slice(data, indexed_part(data, indices, axis)), indices});
}

Value scatter_elements(Value data, Value indices, Value updates, int axis,
                       Scatter::Combine combine) {
  check_same_rank(data, indices);
  check_same_rank(updates, indices);
  // PyTorch's exporter passes on updates that are longer than the indices.
  updates = slice(updates, whole_ranges(indices.shape()));
  const auto part = indexed_part(data, indices, axis);
  return with_box(
      data, part,
      data.builder().add(Scatter{axis, combine}, {slice(data, part), indices, updates}));
}

Value gather_nd(Value data, Value indices, int batch_axes) {
  const int count = coordinate_count(data, indices, batch_axes);
  const Shape listed = subshape(indices.shape(), 0, indices.rank() - 1);
  if (count == 1 && batch_axes == 0) return take(data, reshape(indices, listed), 0);

  const Shape shape = data.shape();
  for (int axis = 0; axis < batch_axes; ++axis) {
    data.builder().require_equal(shape[axis], listed[axis], "the batches of data and indices");
  }
  const Shape rest = subshape(shape, batch_axes + count, data.rank());
  if (const auto positions = batch_axes == 0 ? grid_positions(indices) : std::nullopt)
    return reshape(take_grid(data, *positions), joined(listed, rest));
  const Dim batch = element_count(subshape(shape, 0, batch_axes));
  const Shape indexed = subshape(shape, batch_axes, batch_axes + count);
  const Dim rows = element_count(subshape(listed, batch_axes, indices.rank() - 1));
  const Value gathered = data.builder().add(
      Gather{1}, {reshape(data, {batch, element_count(indexed), element_count(rest)}),
                  reshape(flat_positions(indices, indexed), {batch, rows, 1})});
  return reshape(gathered, joined(listed, rest));
}

Value scatter_nd(Value data, Value indices, Value updates, Scatter::Combine combine) {
  const int count = coordinate_count(data, indices, 0);
  const Shape shape = data.shape();
  const Shape listed = subshape(indices.shape(), 0, indices.rank() - 1);
  const Shape indexed = subshape(shape, 0, count);
  const Shape rest = subshape(shape, count, data.rank());
  const Shape wanted = joined(listed, rest);
  if (updates.rank() != std::ssize(wanted) || updates.type() != data.type()) {
    fail("the updates are {}, but must be {}{}", updates.to_text(), name_of(data.type()),
         data.builder().describe(wanted));
  }
  for (int axis = 0; axis < updates.rank(); ++axis) {
    data.builder().require_equal(updates.extent(axis), wanted[axis],
                                 "the extents of the updates and of what they replace");
  }

  // This is how PyTorch exports an assignment to a slice.
  if (combine == Scatter::Combine::kReplace) {
    if (const auto box = as_box(data, indices, count)) {
      Shape inside;
      for (const Slice::Range& range : *box) inside.push_back(range.count);
      return assign_box(data, *box, reshape(updates, inside));
    }
  }
  const Dim rows = element_count(listed);
  const Value scattered = data.builder().add(
      Scatter{0, combine}, {reshape(data, {element_count(indexed), element_count(rest)}),
                            reshape(flat_positions(indices, indexed), {rows, 1}),
                            reshape(updates, {rows, element_count(rest)})});
  return reshape(scattered, shape);
}

}  // namespace cuboid::importer
