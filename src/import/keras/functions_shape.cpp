#include <algorithm>
#include <array>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "import/keras/arrays.hpp"
#include "import/keras/layer_table.hpp"

namespace cuboid::importer::keras {
namespace {

constexpr int64_t kMostParts = 100'000;

bool is_of_keras(const Call& call) { return call.layer().family == Layer::Family::kOperation; }

Value flattened(Value x) { return reshape(x, {element_count(x.shape())}); }

DType type_asked(Call& call, DType fallback) {
  return call.has("dtype") ? dtype_named(call["dtype"].text()) : fallback;
}

int64_t part_count(const Dim& count) {
  if (!count.is_constant())
    refuse("the number of its results depends on the input's shape", kPinShapes);
  if (count.value() < 1 || count.value() > kMostParts)
    fail("it cannot have {} results", count.value());
  return count.value();
}

std::vector<Value> parts_of(Call& call) {
  if (call["values"].is_tensor()) return {call.input()};
  std::vector<const Data*> parts;
  for (const Data& item : call["values"].items()) parts.push_back(&item);
  if (parts.empty()) fail("it has no inputs");
  return call.in_common_type(parts);
}

void import_shape(Call& call) {
  const Value x = call.input();
  call.add_output(
      cast(call.builder().dim_values(x.shape(), {x.rank()}), type_asked(call, DType::kI32)));
}

void import_size(Call& call) {
  const Value count = call.builder().dim_scalar(element_count(call.input().shape()));
  call.add_output(cast(count, type_asked(call, DType::kI32)));
}

void import_reshape(Call& call) {
  call.add_output(reshape_inferring(call.input(), call.dims_of(call["shape"])));
}

void import_transpose(Call& call) {
  call.ignore("conjugate");
  const Value x = call.input();
  std::vector<int> order = axis_range(0, x.rank());
  std::ranges::reverse(order);
  if (call.has("perm")) order = checked_axes(call.integers("perm", x.rank()), x.rank());
  call.add_output(transpose(x, order));
}

void import_swap_axes(Call& call) {
  const Value x = call.input();
  std::vector<int> order = axis_range(0, x.rank());
  std::swap(order[checked_axis(call.integer("axis1", -1), x.rank())],
            order[checked_axis(call.integer("axis2", -2), x.rank())]);
  call.add_output(transpose(x, order));
}

void import_move_axes(Call& call) {
  const Value x = call.input();
  const std::vector<int> from = checked_axes(call["source"].integers(), x.rank());
  const std::vector<int> to = checked_axes(call["destination"].integers(), x.rank());
  if (from.size() != to.size())
    fail("it has {} sources and {} destinations", from.size(), to.size());
  std::vector<int> order(x.rank(), -1);
  for (size_t i = 0; i < from.size(); ++i) order[to[i]] = from[i];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(from, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  call.add_output(transpose(x, order));
}

void import_expand_dims(Call& call) {
  const Value x = call.input();
  const std::vector<int64_t> axes = call["axis"].integers();
  call.add_output(unsqueeze(x, checked_axes(axes, x.rank() + static_cast<int>(axes.size()))));
}

void import_squeeze(Call& call) {
  const Value x = call.input();
  if (call.has("axis") && (!call["axis"].is_list() || call["axis"].is_truthy())) {
    return call.add_output(squeeze(x, axes_of(call, "axis", x.rank())));
  }
  std::vector<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (fixed_extent(x, axis, "each extent, when no axis is named,") == 1) axes.push_back(axis);
  }
  call.add_output(squeeze(x, axes));
}

void import_concat(Call& call) {
  const std::vector<Value> parts = parts_of(call);
  call.add_output(concat(parts, checked_axis(call.integer("axis", 0), parts.front().rank())));
}

void import_stack(Call& call) {
  std::vector<Value> parts = parts_of(call);
  const int axis = checked_axis(call.integer("axis", 0), parts.front().rank() + 1);
  for (Value& part : parts) part = unsqueeze(part, {axis});
  call.add_output(concat(parts, axis));
}

void import_unstack(Call& call) {
  const Value x = call.input();
  const int axis = checked_axis(call.integer("axis", 0), x.rank());
  const int64_t count = part_count(call.has("num") ? call.dim_of(call["num"]) : x.extent(axis));
  for (const Value& part : split(x, axis, Shape(count, 1))) call.add_output(squeeze(part, {axis}));
}

// Keras lists the places to split at, and TensorFlow the sizes, of which one may be -1.
void import_split(Call& call) {
  call.ignore("num");
  const Value x = call.value("x");
  const int axis = checked_axis(call.integer("axis", 0), x.rank());
  const Dim extent = x.extent(axis);
  Shape sizes = call.dims_of(call["parts"]);
  if (!call["parts"].is_list() && (!call["parts"].is_tensor() || call.value("parts").rank() == 0)) {
    const int64_t count = part_count(call.dim_of(call["parts"]));
    sizes.assign(count, floor_div(extent, count));
  } else if (is_of_keras(call)) {
    Dim start = 0;
    for (const Dim& end : joined(sizes, {extent})) {
      const Slice::Range range = python_range(call.builder(), extent, start, end, 1);
      call.add_output(slice_axis(x, axis, range.start, range.count));
      start = end;
    }
    return;
  } else if (const auto open = std::ranges::find(sizes, Dim(-1)); open != sizes.end()) {
    Dim rest = extent - 1;
    for (const Dim& size : sizes) rest = rest - size;
    *open = rest;
  }
  for (const Value& part : split(x, axis, sizes)) call.add_output(part);
}

void import_tile(Call& call) {
  const Shape repeats = call.dims_of(call["repeats"]);
  const Value x =
      with_rank(call.input(), std::max(call.input().rank(), static_cast<int>(repeats.size())));
  call.add_output(tile(x, joined(Shape(x.rank() - repeats.size(), 1), repeats)));
}

void import_repeat(Call& call) {
  const Value x = call.has("axis") ? call.input() : flattened(call.input());
  const int axis = checked_axis(call.integer("axis", 0), x.rank());
  const Shape counts = call.dims_of(call["repeats"]);
  for (const Dim& count : counts) call.builder().require_at_least(count, 0, "a count of repeats");
  if (counts.size() == 1) return call.add_output(repeat_each(x, axis, counts.front()));
  std::vector<Value> parts = split(x, axis, Shape(counts.size(), 1));
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = repeat_each(parts[i], axis, counts[i]);
  call.add_output(concat(parts, axis));
}

Pad::Mode pad_mode(Call& call) {
  // A graph op has its strings in base 64.
  const std::string mode = call.word("mode", "constant");
  if (mode == "constant") return Pad::Mode::kConstant;
  if (mode == "reflect" || mode == "ukvgtevdva==") return Pad::Mode::kReflect;
  if (mode == "symmetric" || mode == "u1lntuvuukld") return Pad::Mode::kSymmetric;
  if (mode == "edge") return Pad::Mode::kEdge;
  if (mode == "wrap") return Pad::Mode::kWrap;
  refuse_setting("mode", call["mode"]);
}

void import_pad(Call& call) {
  const Value x = call.input();
  const Shape amounts = call.dims_of(call["paddings"]);
  if (amounts.size() != 1 && amounts.size() != 2 && std::ssize(amounts) != int64_t{2} * x.rank()) {
    fail("it has {} amounts for {} axes", amounts.size(), x.rank());
  }
  Shape before;
  Shape after;
  for (size_t i = 0; std::ssize(before) < x.rank(); i += 2) {
    before.push_back(amounts[i % amounts.size()]);
    after.push_back(amounts[(i + 1) % amounts.size()]);
  }
  const Value fill = call.has("constant_values") ? call.value("constant_values", x.type())
                                                 : call.builder().scalar(0, x.type());
  call.add_output(pad(x, pad_mode(call), before, after, cast(fill, x.type())));
}

void import_flip(Call& call) {
  Value x = call.input();
  for (const int axis : axes_of(call, "axis", x.rank())) x = flip(x, axis);
  call.add_output(x);
}

void import_roll(Call& call) {
  Value x = call.has("axis") ? call.input() : flattened(call.input());
  const std::vector<int64_t> axes =
      call.has("axis") ? call["axis"].integers() : std::vector<int64_t>{0};
  const Shape shifts = call.dims_of(call["shift"]);
  if (shifts.empty() || (shifts.size() != 1 && shifts.size() != axes.size()))
    refuse_setting("shift", call["shift"]);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = checked_axis(axes[i], x.rank());
    const Dim moved = floor_mod(shifts[i % shifts.size()], x.extent(axis));
    const std::vector<Value> parts = split(x, axis, {x.extent(axis) - moved, moved});
    x = concat({parts[1], parts[0]}, axis);
  }
  call.add_output(reshape(x, call.input().shape()));
}

void import_broadcast(Call& call) {
  call.add_output(expand(call.input(), call.dims_of(call["shape"])));
}

template <int kValue>
void import_filled_like(Call& call) {
  call.ignore("optimize");
  const Value x = call.input();
  const DType type = type_asked(call, x.type());
  const Value fill = call.has("fill_value") ? cast(call.value("fill_value", type), type)
                                            : call.builder().scalar(kValue, type);
  call.add_output(expand(fill, x.shape()));
}

template <int kValue>
void import_filled(Call& call) {
  const Value fill = call.has("value")
                         ? call.value("value")
                         : call.builder().scalar(kValue, type_asked(call, DType::kF32));
  call.add_output(expand(fill, call.dims_of(call["shape"])));
}

void import_range(Call& call) {
  const Dim start = call.has("limit") ? call.dim_of(call["start"]) : 0;
  const Dim limit = call.dim_of(call[call.has("limit") ? "limit" : "start"]);
  const int64_t step = call.integer("delta", 1);
  if (step == 0 || step == INT64_MIN) refuse_setting("delta", call["delta"]);
  const Dim count = max(ceil_div(step > 0 ? limit - start : start - limit, Dim(std::abs(step))), 0);
  const Value steps = iota(call.builder(), count) * call.builder().dim_scalar(step);
  DType type = DType::kI32;
  for (const std::string_view name : {"start", "limit", "delta"}) {
    if (call.has(name) && call.value(name).type() != DType::kI32) type = call.value(name).type();
  }
  call.add_output(cast(steps + call.builder().dim_scalar(start), type_asked(call, type)));
}

constexpr auto kFunctions = std::to_array<FunctionEntry>({
    {"shape", "", "Shape", "x|input dtype|out_type", import_shape},
    {"size", "", "Size", "x|input dtype|out_type", import_size},
    {"reshape", "Reshape", "Reshape", "x|tensor shape|newshape", import_reshape},
    {"", "Ravel", "", "x", [](Call& call) { call.add_output(flattened(call.input())); }},
    {"transpose", "Transpose", "Transpose", "x|a perm|axes", import_transpose},
    {"matrix_transpose", "Swapaxes", "", "x|a", import_swap_axes},
    {"", "Moveaxis", "", "x", import_move_axes},
    {"expand_dims", "ExpandDims", "ExpandDims", "x|input axis|dim", import_expand_dims},
    {"squeeze", "Squeeze", "Squeeze", "x|input axis|squeeze_dims", import_squeeze},
    {"concat", "Concatenate", "ConcatV2", "values|xs axis", import_concat},
    {"stack", "Stack", "Pack", "values|x axis", import_stack},
    {"unstack", "Unstack", "Unpack", "x|value num axis", import_unstack},
    {"split", "Split", "SplitV",
     "x|value parts|num_or_size_splits|indices_or_sections axis num|num_split", import_split},
    {"", "", "Split", "axis x parts|num_split", import_split},
    {"tile", "Tile", "Tile", "x|input repeats|multiples", import_tile},
    {"repeat", "Repeat", "", "x|input repeats axis", import_repeat},
    {"pad", "", "Pad PadV2 MirrorPad", "x|tensor paddings constant_values", import_pad},
    {"", "Pad", "", "x constant_values paddings|pad_width", import_pad},
    {"reverse", "Flip", "ReverseV2", "x|tensor axis", import_flip},
    {"roll", "Roll", "Roll", "x|input shift axis", import_roll},
    {"broadcast_to", "BroadcastTo", "BroadcastTo", "x|input shape", import_broadcast},
    {"zeros_like", "ZerosLike", "ZerosLike", "x|input|tensor dtype", import_filled_like<0>},
    {"ones_like", "OnesLike", "OnesLike", "x|input|tensor dtype", import_filled_like<1>},
    {"", "FullLike", "", "x fill_value", import_filled_like<0>},
    {"zeros", "", "", "shape dtype", import_filled<0>},
    {"ones", "", "", "shape dtype", import_filled<1>},
    {"fill", "", "Fill", "shape|dims value", import_filled<0>},
    {"range", "", "Range", "start limit delta dtype", import_range},
});

}  // namespace

FunctionList shape_functions() { return kFunctions; }

}  // namespace cuboid::importer::keras
