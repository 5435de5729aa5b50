#include <algorithm>
#include <array>
#include <numeric>

#include "import/common/layout.hpp"
#include "import/tensorflow/op_table.hpp"
#include "import/tensorflow/padding.hpp"
#include "import/tensorflow/patterns.hpp"

namespace cuboid::importer::tensorflow {
namespace {

int64_t part_count(Call& call, std::string_view name) {
  const int64_t count = call.integer(name);
  if (count < 1 || count > UINT16_MAX) call.refuse_attribute(name, std::to_string(count));
  return count;
}

void import_reshape(Call& call) {
  const Value x = call.input(0);
  const Value y = reshape_inferring(x, call.dims(1, "the new shape"));
  call.add_result(reshape_as_upsampling(x, y.shape()).value_or(y));
}

void import_squeeze(Call& call) {
  const Value x = call.input(0);
  std::vector<int> axes;
  for (const int64_t axis : call.integers("squeeze_dims")) {
    axes.push_back(checked_axis(axis, x.rank()));
  }
  const bool takes_all = axes.empty();
  for (int axis = 0; takes_all && axis < x.rank(); ++axis) {
    if (x.extent(axis) == Dim(1)) axes.push_back(axis);
    if (x.extent(axis).is_constant()) continue;
    call.builder().require_at_least(
        x.extent(axis), 2, "an extent that it would remove at 1 (use --shape for that size)");
  }
  call.add_result(squeeze(x, axes));
}

void import_expand_dims(Call& call) {
  const Value x = call.input(0);
  call.add_result(unsqueeze(x, {call.axis(1, x.rank() + 1)}));
}

void import_transpose(Call& call) {
  const Value x = call.input(0);
  const Extents permutation = call.constant_integers(1, "the permutation");
  if (std::ssize(permutation) != x.rank()) fail("its permutation does not fit {}", x.to_text());
  const std::vector<int> axes = checked_axes(permutation, x.rank());
  const std::optional<Value> stacked = transpose_as_stack(x, axes);
  call.add_result(stacked ? *stacked : transpose(x, axes));
}

void import_concat(Call& call) {
  const int first = call.is("Concat") ? 1 : 0;
  const int last = call.input_count() - 1;
  const std::vector<Value> parts = call.inputs(first, first + last);
  const int axis = call.axis(first == 1 ? 0 : last, parts.front().rank());
  const std::optional<Value> upsampled = concat_as_upsampling(parts, axis);
  call.add_result(upsampled ? *upsampled : concat(parts, axis));
}

void import_pack(Call& call) {
  std::vector<Value> parts = call.inputs(0, call.input_count());
  const int axis = checked_axis(call.integer("axis", 0), parts.front().rank() + 1);
  for (Value& part : parts) part = unsqueeze(part, {axis});
  call.add_result(concat(parts, axis));
}

void import_unpack(Call& call) {
  const Value x = call.input(0);
  const int axis = checked_axis(call.integer("axis", 0), x.rank());
  for (const Value& part : split(x, axis, Shape(part_count(call, "num"), 1))) {
    call.add_result(squeeze(part, {axis}));
  }
}

void import_split(Call& call) {
  const Value x = call.input(1);
  const int axis = call.axis(0, x.rank());
  const int64_t count = part_count(call, "num_split");
  for (const Value& part : split(x, axis, Shape(count, floor_div(x.extent(axis), count)))) {
    call.add_result(part);
  }
}

void import_split_v(Call& call) {
  call.accept("num_split");  // the number of sizes
  const Value x = call.input(0);
  const int axis = call.axis(2, x.rank());
  Shape sizes = call.dims(1, "the list of sizes");
  if (const auto open = std::ranges::find(sizes, Dim(-1)); open != sizes.end()) {
    *open = x.extent(axis) - std::accumulate(sizes.begin(), sizes.end(), Dim(1));
  }
  for (const Value& part : split(x, axis, sizes)) call.add_result(part);
}

void import_pad(Call& call) {
  call.add_result(padded(call, call.input(0), 1,
                         call.is("MirrorPad") ? mirror_mode(call) : Pad::Mode::kConstant,
                         call.is("PadV2") ? std::optional(call.input(2)) : std::nullopt));
}

void import_tile(Call& call) {
  call.add_result(tile(call.input(0), call.dims(1, "the list of multiples")));
}

void import_broadcast_to(Call& call) {
  const Shape shape = call.dims(1, "the shape");
  const Value y = expand(with_rank(call.input(0), static_cast<int>(shape.size())), shape);
  for (int axis = 0; axis < y.rank(); ++axis) {
    call.builder().require_equal(y.extent(axis), shape[axis], "an extent and the one asked for");
  }
  call.add_result(y);
}

void import_reverse(Call& call) {
  const Value x = call.input(0);
  Extents axes = call.constant_integers(1, "the list of axes");
  if (call.is("Reverse")) {  // it has a flag for each axis
    const Extents flags = std::exchange(axes, {});
    for (int64_t axis = 0; axis < std::ssize(flags); ++axis) {
      if (flags[axis] != 0) axes.push_back(axis);
    }
  }
  auto ranges = whole_ranges(x.shape());
  for (const int axis : checked_axes(axes, x.rank())) {
    if (x.extent(axis) != Dim(0)) ranges[axis] = {x.extent(axis) - 1, x.extent(axis), -1};
  }
  call.add_result(slice(x, ranges));
}

void import_roll(Call& call) {
  Value x = call.input(0);
  const Shape shifts = call.dims(1, "the list of shifts");
  const Extents axes = call.constant_integers(2, "the list of axes");
  if (shifts.size() != axes.size())
    fail("it has {} shifts for {} axes", shifts.size(), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = checked_axis(axes[i], x.rank());
    const Dim extent = x.extent(axis);
    if (extent == Dim(0)) continue;
    const Dim tail = floor_mod(shifts[i], extent);
    const std::vector<Value> parts = split(x, axis, {extent - tail, tail});
    x = concat({parts[1], parts[0]}, axis);
  }
  call.add_result(x);
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"BroadcastTo", import_broadcast_to},
    {"Concat ConcatV2", import_concat},
    {"ConjugateTranspose Transpose", import_transpose},
    {"ExpandDims", import_expand_dims},
    {"MirrorPad Pad PadV2", import_pad},
    {"Pack", import_pack},
    {"Reshape", import_reshape},
    {"Reverse ReverseV2", import_reverse},
    {"Roll", import_roll},
    {"Split", import_split},
    {"SplitV", import_split_v},
    {"Squeeze", import_squeeze},
    {"Tile", import_tile},
    {"Unpack", import_unpack},
});

}  // namespace

Pad::Mode mirror_mode(Call& call) {
  const std::string_view name = call.string("mode");
  if (name != "REFLECT" && name != "SYMMETRIC") call.refuse_attribute("mode", name);
  return name == "REFLECT" ? Pad::Mode::kReflect : Pad::Mode::kSymmetric;
}

Value padded(Call& call, Value x, int pads_input, Pad::Mode mode, std::optional<Value> fill) {
  const Shape amounts = call.dims(pads_input, "the list of pads");
  if (amounts.size() != 2 * x.shape().size()) fail("its pads do not fit {}", x.to_text());
  Shape before;
  Shape after;
  for (size_t i = 0; i < amounts.size(); ++i) {
    call.builder().require_at_least(amounts[i], 0, "a pad");
    (i % 2 == 0 ? before : after).push_back(amounts[i]);
  }
  return pad(x, mode, before, after, fill);
}

OpList shape_ops() { return kOps; }

}  // namespace cuboid::importer::tensorflow
