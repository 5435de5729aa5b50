#include <algorithm>
#include <array>

#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

constexpr int64_t kOpenEnd = int64_t{1} << 40;

// One item between Python's square brackets.
struct Index {
  enum class Kind : uint8_t { kRange, kOne, kNewAxis, kEllipsis };
  Kind kind = Kind::kRange;
  std::optional<Dim> begin;
  std::optional<Dim> end;
  int64_t step = 1;
};

Slice::Range range_of(GraphBuilder& builder, const Index& index, const Dim& extent) {
  if (index.kind == Index::Kind::kOne) {
    const bool is_from_end = !builder.assume_at_least(*index.begin, 0);
    const Dim position = is_from_end ? *index.begin + extent : *index.begin;
    builder.require_at_least(position, 0, "an index");
    builder.require_at_least(extent, position + 1, "the extent of an indexed axis");
    if (is_from_end) builder.require_at_least(-*index.begin, 1, "an index from the end");
    return {position, 1, 1};
  }
  const int64_t far = index.step > 0 ? kOpenEnd : -kOpenEnd;
  return python_range(builder, extent, index.begin.value_or(index.step > 0 ? 0 : -1),
                      index.end.value_or(far), index.step);
}

Value indexed(Value x, const std::vector<Index>& indices) {
  const auto count = [&](Index::Kind kind) {
    return std::ranges::count(indices, kind, &Index::kind);
  };
  const int64_t spare = x.rank() - count(Index::Kind::kRange) - count(Index::Kind::kOne);
  if (spare < 0 || count(Index::Kind::kEllipsis) > 1) fail("it has too many indices");
  std::vector<Slice::Range> ranges = whole_ranges(x.shape());
  Shape shape;
  int axis = 0;
  for (const Index& index : indices) {
    if (index.kind == Index::Kind::kNewAxis) {
      shape.emplace_back(1);
    } else if (index.kind == Index::Kind::kEllipsis) {
      for (int64_t i = 0; i < spare; ++i) shape.push_back(x.extent(axis++));
    } else {
      ranges[axis] = range_of(x.builder(), index, x.extent(axis));
      if (index.kind == Index::Kind::kRange) shape.push_back(ranges[axis].count);
      ++axis;
    }
  }
  return reshape(slice(x, ranges), joined(shape, subshape(x.shape(), axis, x.rank())));
}

int64_t fixed_step(const Dim& step) {
  if (!step.is_constant()) refuse("a slice's step depends on the input's shape", kPinShapes);
  return step.value();
}

Index index_of(Call& call, const Data& item) {
  if (item.is_none()) return {Index::Kind::kNewAxis};
  if (item.is(Data::Kind::kEllipsis)) return {Index::Kind::kEllipsis};
  if (item.is_list() || item.is(Data::Kind::kBool) ||
      (item.is_tensor() && call.value_of(item).rank() > 0)) {
    refuse("cuboid indexes by numbers and slices, not by arrays",
           "use take or gather in its place");
  }
  if (!item.is_dict()) return {Index::Kind::kOne, call.dim_of(item)};
  const auto part = [&](std::string_view key) {
    return item[key].is_none() ? std::nullopt : std::optional(call.dim_of(item[key]));
  };
  return {Index::Kind::kRange, part("start"), part("stop"), fixed_step(part("step").value_or(1))};
}

void import_get_item(Call& call) {
  const Data& key = call["key"];
  std::vector<Index> indices;
  for (const Data& item : key.is_list() ? key.items() : std::vector{key})
    indices.push_back(index_of(call, item));
  call.add_output(indexed(call.input(), indices));
}

void import_strided_slice(Call& call) {
  const Shape begins = call.dims_of(call["begin"]);
  const Shape ends = call.dims_of(call["end"]);
  const Shape steps = call.has("strides") ? call.dims_of(call["strides"]) : Shape(begins.size(), 1);
  if (ends.size() != begins.size() || steps.size() != begins.size() || begins.size() > 32) {
    fail("its begins, ends and strides do not fit each other");
  }
  std::vector<Index> indices;
  for (size_t i = 0; i < begins.size(); ++i) {
    const auto has_bit = [&](std::string_view mask) {
      return ((call.integer(mask, 0) >> i) & 1) != 0;
    };
    Index index{Index::Kind::kRange, begins[i], ends[i], fixed_step(steps[i])};
    if (has_bit("shrink_axis_mask")) index.kind = Index::Kind::kOne;
    if (has_bit("begin_mask") && index.kind != Index::Kind::kOne) index.begin.reset();
    if (has_bit("end_mask")) index.end.reset();
    if (has_bit("new_axis_mask")) index.kind = Index::Kind::kNewAxis;
    if (has_bit("ellipsis_mask")) index.kind = Index::Kind::kEllipsis;
    indices.push_back(index);
  }
  call.add_output(indexed(call.input(), indices));
}

void import_slice(Call& call) {
  const Value x = call.input();
  const Shape begins = call.dims_of(call["begin"]);
  const Shape sizes = call.dims_of(call["size"]);
  if (std::ssize(begins) != x.rank() || sizes.size() != begins.size()) {
    fail("it needs a start and a size for each of the {} axes", x.rank());
  }
  std::vector<Slice::Range> ranges;
  for (int axis = 0; axis < x.rank(); ++axis) {
    ranges.push_back(
        {begins[axis], sizes[axis] == Dim(-1) ? x.extent(axis) - begins[axis] : sizes[axis]});
  }
  call.add_output(slice(x, ranges));
}

Value indices_of(Call& call) {
  const Value indices = call.value("indices");
  return indices.type() == DType::kI64 ? indices : cast(indices, DType::kI32);
}

// With no axis, Keras takes from all elements in a row, and TensorFlow along the first axis.
Value source_of(Call& call) {
  const Value x = call.input();
  const bool is_flat = !call.has("axis") && call.layer().family == Layer::Family::kOperation;
  return is_flat ? reshape(x, {element_count(x.shape())}) : x;
}

void import_take(Call& call) {
  call.ignore("validate_indices");
  const Value x = source_of(call);
  call.add_output(take(x, indices_of(call), checked_axis(call.integer("axis", 0), x.rank())));
}

void import_take_along_axis(Call& call) {
  const Value x = source_of(call);
  const Gather gather{checked_axis(call.integer("axis", 0), x.rank())};
  call.add_output(call.builder().add(gather, {x, indices_of(call)}));
}

void import_gather_nd(Call& call) {
  const Value x = call.input();
  call.add_output(
      gather_nd(x, indices_of(call), checked_axis(call.integer("batch_dims", 0), x.rank())));
}

void import_one_hot(Call& call) {
  const Value indices = cast(call.input(), DType::kI64);
  const int axis = checked_axis(call.integer("axis", -1), indices.rank() + 1);
  const Value classes = iota(call.builder(), call.dim_of(call["depth"]), axis, indices.rank() + 1);
  DType type = call.has("on_value") ? call.value("on_value").type() : DType::kF32;
  if (call.has("dtype")) type = dtype_named(call["dtype"].text());
  const auto level = [&](std::string_view name, double fallback) {
    return call.has(name) ? cast(call.value(name, type), type)
                          : call.builder().scalar(fallback, type);
  };
  const Value is_hot = binary(ScalarOp::kEqual, unsqueeze(indices, {axis}), classes);
  call.add_output(choose(is_hot, level("on_value", 1), level("off_value", 0)));
}

constexpr auto kFunctions = std::to_array<FunctionEntry>({
    {"getitem", "GetItem", "", "x|tensor key|slice_spec", import_get_item},
    {"strided_slice", "", "StridedSlice", "x|input_ begin end strides", import_strided_slice},
    {"slice", "Slice", "Slice", "x|input_|inputs begin|start_indices size|shape", import_slice},
    {"gather", "Take", "GatherV2", "x|params indices axis", import_take},
    {"", "TakeAlongAxis", "", "x indices", import_take_along_axis},
    {"gather_nd", "", "GatherNd", "x|params indices", import_gather_nd},
    {"one_hot", "OneHot", "OneHot", "x|indices depth|num_classes on_value off_value",
     import_one_hot},
});

}  // namespace

FunctionList indexing_functions() { return kFunctions; }

}  // namespace cuboid::importer::keras
