#include "cuda/compile/tactics/move/movement.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kFloatsPerUnit = 4;
constexpr int64_t kHalvesPerUnit = 8;

void remove_axis(View& view, int axis) {
  if (axis == view.rank() - 1) view.padding = 0;
  view.shape.erase(view.shape.begin() + axis);
  view.strides_elems.erase(view.strides_elems.begin() + axis);
}

// Drops unit axes, and joins neighbours that continue each other in every view.
void merge_axes(std::vector<View>& views) {
  for (int axis = views[0].rank() - 1; axis >= 0; --axis) {
    if (views[0].shape[axis] != 1) continue;
    for (View& view : views) remove_axis(view, axis);
  }
  for (int axis = views[0].rank() - 1; axis > 0; --axis) {
    const bool continues = std::all_of(views.begin(), views.end(), [&](const View& view) {
      return view.strides_elems[axis - 1] == view.shape[axis] * view.strides_elems[axis];
    });
    if (!continues) continue;
    for (View& view : views) {
      view.shape[axis] = view.shape[axis] * view.shape[axis - 1];
      if (axis == view.rank() - 1) view.padding = 0;
      remove_axis(view, axis - 1);
    }
  }
}

std::optional<int> contiguous_axis(const View& view) {
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (view.strides_elems[axis] == 1) return axis;
  }
  return std::nullopt;
}

// Where views disagree on their contiguous axis, the shorter one becomes the channels and the other
// the fastest axis of the rows. Returns whether they disagree.
bool order_axes(std::vector<View>& views) {
  std::vector<int> contiguous;
  for (const View& view : views) {
    const bool is_broadcast =
        std::count(view.strides_elems.begin(), view.strides_elems.end(), 0) > 0;
    const std::optional<int> axis = contiguous_axis(view);
    if (axis && !is_broadcast && std::count(contiguous.begin(), contiguous.end(), *axis) == 0) {
      contiguous.push_back(*axis);
    }
  }
  const Shape& shape = views[0].shape;
  const auto length = [&](int axis) { return shape[axis].upper_bound().value_or(INT64_MAX); };
  std::stable_sort(contiguous.begin(), contiguous.end(),
                   [&](int a, int b) { return length(a) > length(b); });
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (const int axis : contiguous) {
    std::erase(order, axis);
    order.push_back(axis);
  }
  for (View& view : views) view = transposed(view, order);
  return contiguous.size() > 1;
}

// Makes room for the kernel's own value as operand 0.
Expr with_operands_shifted(Expr expr) {
  for (Instruction& instruction : expr.code) {
    if (instruction.op == ScalarOp::kOperand) ++instruction.integer;
  }
  return expr;
}

Kernel generate_kernel(KernelSource& source, const std::string& element, const View& target) {
  source.member(text("DEVICE i64 element(Index i) const {{ {} }}", element));
  return finish_row_items(source, {.target = target}, 1);
}

}  // namespace

Kernel map_kernel(const Expr& expr, const std::vector<View>& operands, const View& target) {
  std::vector<View> views = {target};
  for (const View& operand : operands) views.push_back(broadcast(operand, target.shape));
  merge_axes(views);
  const bool transposes = order_axes(views);
  merge_axes(views);

  const Dim channels = views[0].channels();
  const bool has_narrow_type = std::any_of(
      views.begin(), views.end(), [](const View& view) { return size_bytes(view.type) <= 2; });
  int64_t width = has_narrow_type || transposes ? kHalvesPerUnit : kFloatsPerUnit;
  if (const Dim room = channels + views[0].padding; room.is_constant()) {
    width = std::min<int64_t>(width, std::bit_ceil(static_cast<uint64_t>(room.value())));
  }
  const Dim vectors = ceil_div(channels, width);
  constexpr int64_t kVectorsPerSector = 2;
  const bool has_short_runs = transposes && vectors != 1 && vectors != kVectorsPerSector;
  const Dim run = has_short_runs ? Dim(kVectorsPerSector) : vectors;
  const Dim items =
      views[0].rows() * (has_short_runs ? padded_channels(vectors, kVectorsPerSector) : vectors);
  // A small tensor wants many threads, and a large one many loads in flight.
  constexpr int64_t kManyItems = 1 << 19;
  constexpr int64_t kThreads = 256;
  constexpr int64_t kLoadsInFlight = 2;
  const int64_t items_per_thread =
      items.is_constant() && items.value() < kManyItems ? 1 : kLoadsInFlight;

  KernelSource source("move/map.cuh");
  source.constant("kWidth", width);
  source.constant("kItems", items_per_thread);
  source.flag("kRunsPerRow", has_short_runs);
  source.size("rows", views[0].rows());
  source.size("channels", channels);
  source.size("run", run);
  source.needs_index(items * width);
  define_output(source, {views[0], {with_operands_shifted(expr), {views.begin() + 1, views.end()}}},
                width);
  return source.finish(ceil_div(items, kThreads * items_per_thread), kThreads);
}

Kernel copy_kernel(const View& source, const View& target) {
  Expr identity;
  identity.operand(0, arithmetic_type(source.type));
  return map_kernel(identity, {source}, target);
}

View as_rows(const Setting& setting, const View& view, DType type, int64_t width,
             Kernels& kernels) {
  if (view.type == type && row_pitch(view) && has_whole_vectors(view, width)) return view;
  View copy = setting.workspace.padded(type, view.shape, width);
  kernels.push_back(copy_kernel(view, copy));
  return copy;
}

Kernel iota_kernel(const View& target) {
  KernelSource source("move/generate.cuh");
  return generate_kernel(source, "return i;", target);
}

Kernel dim_values_kernel(const DimValues& op, const View& target) {
  KernelSource source("move/generate.cuh");
  std::string cases;
  for (size_t i = 0; i < op.values.size(); ++i) {
    cases += text("case {}: return {}; ", i, source.size_text(op.values[i]));
  }
  return generate_kernel(source, text("switch (i) {{ {}}} return 0;", cases), target);
}

Kernel pad_kernel(const Pad& op, const View& x, const View& fill, const View& target) {
  const bool pads_channels = op.before.back() != 0 || op.after.back() != 0;
  KernelSource source("move/pad.cuh");
  source.type("X", x.type);
  source.constant("kMode", static_cast<int>(op.mode));
  source.constant("kRank", x.rank());
  source.extents("in", x.shape);
  source.extents("out", target.shape);
  source.extents("before", op.before);
  source.sizes("x_stride", x.strides_elems);
  source.input("x", x);
  source.input("fill", fill);
  return finish_row_items(source, {.target = target}, pads_channels ? 1 : widest_vector(x));
}

Dim line_count(const View& view, int axis) {
  Shape starts = view.shape;
  starts[axis] = 1;
  return element_count(starts);
}

int64_t longest_line(const Dim& length) {
  return std::min<int64_t>(length.upper_bound().value_or(INT32_MAX), INT32_MAX);
}

void define_lines(KernelSource& source, const std::string& name, const View& view, int axis) {
  Shape lines = view.shape;
  lines[axis] = 1;
  source.offsets(name + "_offset", lines, view.strides_elems);
  source.size(name + "_step", view.strides_elems[axis]);
}

Kernel gather_kernel(const Gather& op, const View& x, const View& indices, const Output& output) {
  const View& target = output.target;
  const bool takes_rows = op.axis + 1 < x.rank() && indices.channels() == 1;
  const bool takes_channels = op.axis + 1 == x.rank() && target.channels().is_constant();
  const int64_t channel_width =
      takes_channels ? std::gcd(target.channels().value(), kHalvesPerUnit) : 1;
  View line_starts = x;
  line_starts.shape[op.axis] = 1;
  KernelSource source("move/gather.cuh");
  source.type("X", x.type);
  source.size("extent", x.shape[op.axis]);
  source.size("channels", target.channels());
  source.size("x_step", x.strides_elems[op.axis]);
  source.offsets("x_offset", target.shape, broadcast(line_starts, target.shape).strides_elems);
  source.offsets("indices_offset", target.shape, broadcast(indices, target.shape).strides_elems);
  source.size("indices_step", indices.strides_elems.back());
  source.flag("kTakesChannels", channel_width > 1);
  source.input("x", x);
  source.input("indices", indices);
  source.status_pointer();
  return finish_row_items(source, output, takes_rows ? widest_vector(x) : channel_width);
}

}  // namespace cuboid::cuda
