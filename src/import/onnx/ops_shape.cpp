#include <algorithm>
#include <array>

#include "import/common/computed_slice.hpp"
#include "import/common/counts.hpp"
#include "import/common/layout.hpp"
#include "import/common/stretching.hpp"
#include "import/onnx/op_table.hpp"

namespace cuboid::importer::onnx {
namespace {

void import_reshape(Call& call) {
  const Value x = call.input(0);
  Shape shape = call.dims(1, "the new shape");
  const bool allows_zero = call.flag("allowzero");
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& extent = shape[axis];
    if (extent == Dim(0) && !allows_zero) {
      extent = x.extent(axis);
    } else if (extent != Dim(-1) && (axis >= x.rank() || extent != x.extent(axis)) &&
               !is_counted(call.builder(), extent)) {
      // At run time a 0 or a -1 here would mean something else.
      call.builder().require_at_least(extent, allows_zero ? 0 : 1, "an extent of the new shape");
    }
  }
  call.set_result(reshape_inferring(x, shape));
}

void import_flatten(Call& call) {
  const Value x = call.input(0);
  const int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : checked_axis(given, x.rank());
  call.set_result(reshape(x, {element_count(subshape(x.shape(), 0, axis)),
                              element_count(subshape(x.shape(), axis, x.rank()))}));
}

void import_squeeze(Call& call) {
  const Value x = call.input(0);
  std::vector<int> axes =
      checked_axes(call.attribute_or_input("axes", 1).value_or(Extents{}), x.rank());
  if (axes.empty()) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.extent(axis) == Dim(1)) axes.push_back(axis);
      if (x.extent(axis).is_constant()) continue;
      if (const Dim excess = x.extent(axis) - 1; is_counted(call.builder(), excess)) {
        call.builder().require_at_least(max(excess, -excess), 1,
                                        "with no axes given, an extent's distance from 1");
        continue;
      }
      call.builder().require_at_least(
          x.extent(axis), 2, "an extent that it would remove at 1 (use --shape for that size)");
    }
  }
  call.set_result(squeeze(x, axes));
}

void import_unsqueeze(Call& call) {
  const Value x = call.input(0);
  const auto axes = call.attribute_or_input("axes", 1);
  if (!axes) fail("its axes are missing");
  call.set_result(unsqueeze(x, checked_axes(*axes, x.rank() + static_cast<int>(axes->size()))));
}

void import_transpose(Call& call) {
  const Value x = call.input(0);
  std::vector<int> permutation = axis_range(0, x.rank());
  std::reverse(permutation.begin(), permutation.end());
  if (call.has("perm")) permutation = checked_axes(call.integers("perm"), x.rank());
  call.set_result(transpose(x, permutation));
}

void import_concat(Call& call) {
  const std::vector<Value> parts = call.all_inputs();
  int rank = 0;
  for (const Value& part : parts) rank = std::max(rank, part.rank());
  call.set_result(concat(parts, call.axis(std::nullopt, rank)));
}

void import_split(Call& call) {
  const Value x = call.input(0);
  const int axis = call.axis(0, x.rank());
  const int count = call.output_count();
  const Dim extent = x.extent(axis);
  Shape sizes =
      call.has_input(1) ? call.dims(1, "the list of sizes") : to_shape(call.integers("split"));
  if (sizes.empty() && call.opset() < 18) sizes.assign(count, floor_div(extent, count));
  if (sizes.empty()) {
    const Dim chunk = ceil_div(extent, Dim(count));
    sizes.assign(count, chunk);
    sizes.back() = extent - (chunk * (count - 1));
  }
  if (std::ssize(sizes) != count || call.integer("num_outputs", count) != count) {
    fail("the number of its parts differs from its {} outputs", count);
  }
  const std::vector<Value> parts = split(x, axis, sizes);
  for (int i = 0; i < count; ++i) call.set_output(i, parts[i]);
}

std::vector<int> sliced_axes(Call& call, size_t count) {
  const auto listed = call.attribute_or_input("axes", 3);
  return listed ? checked_axes(*listed, call.input(0).rank())
                : axis_range(0, static_cast<int>(count));
}

Extents slice_steps(Call& call, size_t count) {
  return call.has_input(4) ? call.constant_integers(4, "the list of steps") : Extents(count, 1);
}

void import_computed_slice(Call& call) {
  const auto count = fixed_extent(call.input(1), 0, "the number of its starts");
  if (count > call.input(0).rank()) fail("it has more starts than its input has axes");
  const std::vector<int> axes = sliced_axes(call, count);
  call.set_result(
      computed_slice(call.input(0), call.input(1), call.input(2), axes, slice_steps(call, count)));
}

void import_slice(Call& call) {
  const Value x = call.input(0);
  const bool has_inputs = call.has_input(1);
  if (has_inputs && (!call.input(1).ratios() || !call.input(2).ratios()))
    return import_computed_slice(call);
  if (!has_inputs && !call.has("starts")) fail("its starts are missing");
  const Shape starts =
      has_inputs ? call.dims(1, "the list of starts") : to_shape(call.integers("starts"));
  const Shape ends =
      has_inputs ? call.dims(2, "the list of ends") : to_shape(call.integers("ends"));
  const std::vector<int> axes = sliced_axes(call, starts.size());
  const Extents steps = slice_steps(call, starts.size());
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail("its starts, ends, axes and steps must have one length");
  }
  auto ranges = whole_ranges(x.shape());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim extent = x.extent(axes[i]);
    // Going backwards from before the first element, ONNX starts at it, where Python gives nothing.
    const bool is_before_first =
        steps[i] < 0 && extent != Dim(0) && starts[i].is_constant() && starts[i].value() < -1;
    const Dim start = is_before_first ? max(starts[i], -extent) : starts[i];
    ranges[axes[i]] = python_range(call.builder(), extent, start, ends[i], steps[i]);
  }
  call.set_result(unchecked(call.builder(), [&] { return slice(x, ranges); }));
}

void import_pad(Call& call) {
  const Value x = call.input(0);
  const auto mode = call.choice<Pad::Mode>("mode", {{"constant", Pad::Mode::kConstant},
                                                    {"reflect", Pad::Mode::kReflect},
                                                    {"edge", Pad::Mode::kEdge},
                                                    {"wrap", Pad::Mode::kWrap}});
  const Shape pads =
      call.has_input(1) ? call.dims(1, "the list of pads") : to_shape(call.integers("pads"));
  const std::vector<int> axes =
      call.has_input(3) ? checked_axes(call.constant_integers(3, "the list of axes"), x.rank())
                        : axis_range(0, x.rank());
  if (pads.size() != 2 * axes.size()) {
    fail("it has {} pads, but {} axes need {}", pads.size(), axes.size(), 2 * axes.size());
  }
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  std::optional<Value> fill = call.optional_input(2);
  if (!fill || fill->shape() == Shape{0})
    fill = call.builder().scalar(call.real("value", 0), x.type());
  call.set_result(pad(x, mode, before, after, fill));
}

void import_center_crop_pad(Call& call) {
  const Value x = call.input(0);
  const Shape sizes = call.dims(1, "the new shape");
  const std::vector<int> axes =
      call.has("axes") ? checked_axes(call.integers("axes"), x.rank()) : axis_range(0, x.rank());
  if (sizes.size() != axes.size()) fail("it has {} sizes for {} axes", sizes.size(), axes.size());
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.extent(axes[i]);
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  call.set_result(pad(x, Pad::Mode::kConstant, before, after));
}

void import_expand(Call& call) {
  const Shape shape = call.dims(1, "the shape");
  call.set_result(expand(stretched_towards(call.input(0), shape), shape));
}

void import_tile(Call& call) {
  call.set_result(tile(call.input(0), call.dims(1, "the list of repeats")));
}

struct Blocks {
  Dim size;
  bool channels_are_outermost;
};

Blocks read_blocks(Call& call, Value x) {
  if (x.rank() != 4) fail("it needs an input of rank 4, but has {}", x.to_text());
  const int64_t size = call.integer("blocksize");
  if (size < 1) fail("the block size is {}, but must be at least 1", size);
  return {size, call.choice<bool>("mode", {{"DCR", false}, {"CRD", true}})};
}

void import_depth_to_space(Call& call) {
  const Value x = call.input(0);
  const auto [size, channels_are_outermost] = read_blocks(call, x);
  const Shape in = x.shape();
  const Dim channels = floor_div(in[1], size * size);
  const Value blocks =
      channels_are_outermost
          ? transpose(reshape(x, {in[0], channels, size, size, in[2], in[3]}), {0, 1, 4, 2, 5, 3})
          : transpose(reshape(x, {in[0], size, size, channels, in[2], in[3]}), {0, 3, 4, 1, 5, 2});
  call.set_result(reshape(blocks, {in[0], channels, in[2] * size, in[3] * size}));
}

void import_space_to_depth(Call& call) {
  const Value x = call.input(0);
  const auto [size, channels_are_outermost] = read_blocks(call, x);
  const Shape in = x.shape();
  const Dim height = floor_div(in[2], size);
  const Dim width = floor_div(in[3], size);
  const Value blocks = transpose(
      reshape(x, {in[0], in[1], height, size, width, size}),
      channels_are_outermost ? std::vector{0, 1, 3, 5, 2, 4} : std::vector{0, 3, 5, 1, 2, 4});
  call.set_result(reshape(blocks, {in[0], in[1] * size * size, height, width}));
}

constexpr auto kOps = std::to_array<OpEntry>({
    {"CenterCropPad", 18, import_center_crop_pad},
    {"Concat", 4, import_concat},
    {"DepthToSpace", 1, import_depth_to_space},
    {"Expand", 8, import_expand},
    {"Flatten", 1, import_flatten},
    {"Pad", 2, import_pad},
    {"Reshape", 5, import_reshape},
    {"Slice", 1, import_slice},
    {"SpaceToDepth", 1, import_space_to_depth},
    {"Split", 2, import_split},
    {"Squeeze", 1, import_squeeze},
    {"Tile", 6, import_tile},
    {"Transpose", 1, import_transpose},
    {"Unsqueeze", 1, import_unsqueeze},
});

}  // namespace

OpList shape_ops() { return kOps; }

}  // namespace cuboid::importer::onnx
