#include "cuda/compile/tactics/conv/conv_forms.hpp"

#include <numeric>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/move/movement.hpp"
#include "ir/quantiser.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kMostLanes = 64;  // that space to depth makes of a few channels

// A copy with new weights, all zero, which the caller fills.
ConvProblem with_new_weights(const ConvProblem& problem, const Geometry& geometry, int64_t groups,
                             int64_t filters, int64_t channels) {
  ConvProblem result = problem;
  result.geometry = geometry;
  result.groups = groups;
  result.filters = filters;
  result.channels = channels;
  result.constant_weights =
      Tensor(DType::kF32, {groups * filters, tap_count(geometry.window), channels});
  result.packed = std::make_shared<std::map<std::string, View>>();
  return result;
}

float* weight_row(ConvProblem& problem, int64_t filter, int64_t tap) {
  Tensor& weights = *problem.constant_weights;
  return weights.mutable_data<float>() +
         (((filter * weights.extents()[1]) + tap) * weights.extents()[2]);
}

// Calls visit(filter, tap, the tap's position per axis, its channels).
template <typename Visit>
void for_each_row(const ConvProblem& problem, Visit visit) {
  const Tensor& weights = *problem.constant_weights;
  const Window& window = problem.geometry.window;
  const int64_t taps = weights.extents()[1];
  const int64_t channels = weights.extents()[2];
  Extents position(window.size());
  for (int64_t tap = 0; tap < taps; ++tap) {
    int64_t rest = tap;
    for (int axis = problem.geometry.rank() - 1; axis >= 0; --axis) {
      position[axis] = rest % window[axis].size;
      rest /= window[axis].size;
    }
    for (int64_t filter = 0; filter < weights.extents()[0]; ++filter) {
      visit(filter, tap, position,
            std::span(weights.data<float>() + (((filter * taps) + tap) * channels), channels));
    }
  }
}

// Block-diagonal weights, for `joined` groups at a time.
ConvProblem with_sets_of_groups(const ConvProblem& problem, int64_t joined) {
  const int64_t channels = problem.channels.value();
  const int64_t filters = problem.filters.value();
  ConvProblem result = with_new_weights(problem, problem.geometry, ceil_div(problem.groups, joined),
                                        joined * filters, joined * channels);
  for_each_row(
      problem, [&](int64_t filter, int64_t tap, const Extents&, std::span<const float> row) {
        std::copy(row.begin(), row.end(),
                  weight_row(result, filter, tap) + (filter / filters % joined * channels));
      });
  result.form += "joined groups, ";
  return result;
}

Kernel space_to_depth_kernel(const ConvProblem& problem) {
  KernelSource source("conv/space_to_depth.cuh");
  define_blocks(source, problem);
  source.extents("out", problem.geometry.in);
  source.size("samples", problem.geometry.samples);
  source.output("y", problem.x);
  return source.finish_items(problem.x.rows());
}

}  // namespace

void define_blocks(KernelSource& source, const ConvProblem& problem) {
  const Blocks& blocks = *problem.blocks;
  Shape pads;
  for (const WindowAxis& axis : blocks.geometry.window) pads.push_back(axis.pad_before);
  define_prologue(source, blocks.prologue, blocks.thin);
  source.member(text("typedef {}{}{} Y;", problem.zero_point ? "Level<" : "",
                     device_type(problem.operand_type()), problem.zero_point ? ">" : ""));
  source.constant("kZeroPoint", problem.zero_point.value_or(0));
  source.constant("kThinChannels", blocks.thin.channels().value());
  source.table("block", blocks.geometry.each(&WindowAxis::size));
  source.table("block_stride", blocks.geometry.each(&WindowAxis::stride));
  source.extents("block_pad", pads);
  source.extents("thin_extent", blocks.geometry.in);
  source.sizes("thin_stride", blocks.thin.strides_elems);
  source.input("thin", blocks.thin);
}

std::optional<ConvProblem> with_groups_joined(const ConvProblem& problem) {
  if (!problem.constant_weights || problem.groups == 1) return std::nullopt;
  const int64_t channels = problem.channels.value();
  const int64_t filters = problem.filters.value();
  int64_t joined = 1;
  while (joined < problem.groups &&
         (problem.groups % joined != 0 || joined * channels % kChannelPadding != 0 ||
          joined * filters % kChannelPadding != 0)) {
    ++joined;
  }
  if (joined == 1) return std::nullopt;
  return with_sets_of_groups(problem, joined);
}

std::optional<ConvProblem> with_groups_in_steps(const ConvProblem& problem) {
  if (!problem.constant_weights || problem.groups == 1 || problem.is_transposed ||
      problem.pools_planes)
    return std::nullopt;
  const int64_t step_channels = 2 * problem.unit_lanes();
  const int64_t joined =
      std::lcm(step_channels / std::gcd(step_channels, problem.channels.value()),
               kChannelPadding / std::gcd(kChannelPadding, problem.filters.value()));
  if (4 * step_channels % (joined * problem.channels.value()) != 0 || joined >= problem.groups)
    return std::nullopt;
  ConvProblem result = joined == 1 ? problem : with_sets_of_groups(problem, joined);
  result.has_groups_in_steps = true;
  return result;
}

// Output s * q + p, before cropping, takes input q - j through the tap at s * j + p.
std::optional<ConvProblem> with_phases_interleaved(const ConvProblem& problem) {
  if (!problem.constant_weights || !problem.is_transposed) return std::nullopt;
  const int64_t filters = problem.filters.value();
  if (problem.groups > 1 && filters % kChannelPadding != 0) return std::nullopt;
  const Window& window = problem.geometry.window;
  Geometry geometry = problem.geometry;
  Interleave interleave{.phases = geometry.each(&WindowAxis::stride),
                        .extents = geometry.out,
                        .real_filters = filters};
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    const WindowAxis& given = window[axis];
    if (given.pad_before.lower_bound().value_or(-1) < 0) return std::nullopt;
    // Without a stride there is one phase, and the dilation can stay.
    const int64_t dilation = given.stride == 1 ? given.dilation : 1;
    const int64_t size = given.stride == 1 ? given.size : ceil_div(given.span(), given.stride);
    const Dim skipped = min(floor_div(given.pad_before, given.stride), (size - 1) * dilation);
    interleave.crop.push_back(given.pad_before - (skipped * given.stride));
    geometry.out[axis] = ceil_div(geometry.out[axis] + interleave.crop.back(), given.stride);
    WindowAxis& plain = geometry.window[axis];
    plain = {.size = size,
             .dilation = size == 1 ? 1 : dilation,
             .pad_before = ((size - 1) * dilation) - skipped};
    plain.pad_after = geometry.out[axis] + plain.span() - 1 - plain.pad_before - geometry.in[axis];
  }
  const int64_t phase_filters = round_up(filters, kChannelPadding);
  const int64_t phases = element_count(interleave.phases);
  constexpr int64_t kMostWaste = 16;
  if (phases * tap_count(geometry.window) > kMostWaste * problem.taps()) return std::nullopt;

  ConvProblem result = with_new_weights(problem, geometry, problem.groups, phases * phase_filters,
                                        problem.channels.value());
  for_each_row(problem,
               [&](int64_t filter, int64_t, const Extents& position, std::span<const float> row) {
                 int64_t phase = filter / filters;
                 int64_t tap = 0;
                 for (int axis = 0; axis < geometry.rank(); ++axis) {
                   const int64_t stride = window[axis].stride;
                   const int64_t reach = position[axis] * (stride == 1 ? 1 : window[axis].dilation);
                   const int64_t size = geometry.window[axis].size;
                   phase = (phase * stride) + (reach % stride);
                   tap = (tap * size) + size - 1 - (reach / stride);
                 }
                 std::copy(row.begin(), row.end(),
                           weight_row(result, (phase * phase_filters) + (filter % filters), tap));
               });
  result.is_transposed = false;
  result.interleave = std::move(interleave);
  result.form += "interleaved ";
  return result;
}

ConvProblem with_prologue_apart(const Setting& setting, const ConvProblem& problem) {
  std::vector<View> operands = problem.prologue.operands;
  operands.insert(operands.begin(), problem.x);
  ConvProblem result = problem;
  result.prologue = {};
  result.x =
      setting.workspace.padded(problem.operand_type(), problem.x.shape, problem.unit_lanes());
  result.preparation.push_back(map_kernel(problem.prologue.expr, operands, result.x));
  result.form += "after a map, ";
  return result;
}

std::optional<ConvProblem> with_patches_as_rows(const Setting& setting,
                                                const ConvProblem& problem) {
  const Window& window = problem.geometry.window;
  const auto tiles = [](const WindowAxis& axis) {
    return axis == WindowAxis{.size = axis.size, .stride = axis.size};
  };
  if (!problem.is_ordinary() || !problem.prologue.expr.empty() || problem.pools_planes ||
      !std::ranges::all_of(window, tiles) || problem.channels.value() > kMostThinChannels ||
      problem.taps() * problem.channels.value() <= kMostLanes)
    return std::nullopt;
  View x = problem.x;
  while (x.rank() < 5) x = with_unit_axis(x, 1);
  // A patch keeps the order that its elements have in memory, so that the copy moves whole runs.
  const Extents patch = {window[0].size, window[1].size, window[2].size, problem.channels.value()};
  std::vector<int> order = {0, 1, 2, 3};
  std::ranges::stable_sort(order, std::greater(),
                           [&](int axis) { return setting.typical(x.strides_elems[1 + axis]); });
  Geometry rows = problem.geometry;
  rows.in = rows.out;
  rows.window = Window(3);
  const int64_t depth = element_count(patch);
  ConvProblem result = with_new_weights(problem, rows, 1, problem.filters.value(), depth);
  result.x = setting.workspace.padded(problem.operand_type(),
                                      {rows.samples, rows.in[0], rows.in[1], rows.in[2], depth});

  View source = x;
  source.shape = result.x.shape;
  source.padding = 0;
  for (int axis = 0; axis < 3; ++axis)
    source.strides_elems[1 + axis] = x.strides_elems[1 + axis] * patch[axis];
  source.shape.pop_back();
  source.strides_elems.pop_back();
  Extents steps(patch.size());
  int64_t step = depth;
  for (const int axis : order) {
    source.shape.emplace_back(patch[axis]);
    source.strides_elems.push_back(x.strides_elems[1 + axis]);
    steps[axis] = step /= patch[axis];
  }
  result.preparation.push_back(copy_kernel(source, *reshaped(result.x, source.shape)));
  for_each_row(problem,
               [&](int64_t filter, int64_t, const Extents& at, std::span<const float> row) {
                 float* first = weight_row(result, filter, 0) +
                                std::inner_product(at.begin(), at.end(), steps.begin(), int64_t{0});
                 for (int64_t channel = 0; channel < patch[3]; ++channel)
                   first[channel * steps[3]] = row[channel];
               });
  result.form += "patches, ";
  return result;
}

std::optional<ConvProblem> with_space_to_depth(const Setting& setting, const ConvProblem& problem,
                                               bool unfolds_rows) {
  const bool only_quantises = problem.zero_point && problem.prologue.operands.empty();
  if (!problem.constant_weights || problem.is_transposed || problem.groups != 1 ||
      (!problem.prologue.expr.empty() && !only_quantises) || problem.geometry.rank() != 3 ||
      problem.channels.value() > kMostThinChannels) {
    return std::nullopt;
  }
  const int64_t channels = problem.channels.value();
  Geometry blocks = problem.geometry;  // the rearrangement, as a window over the input
  Geometry inner = problem.geometry;
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& given = problem.geometry.window[axis];
    const bool unfolds = unfolds_rows && axis == 2;
    if (unfolds && (given.size <= given.stride || given.dilation > 1)) return std::nullopt;
    if (!unfolds && (given.stride == 1 || given.dilation > 1)) {
      blocks.window[axis] = {};
    } else {
      const int64_t block = unfolds ? given.size : std::min(given.stride, given.size);
      blocks.window[axis] = {.size = block, .stride = given.stride, .pad_before = given.pad_before};
      inner.window[axis] = {.size = ceil_div(given.size, block)};
      inner.in[axis] = inner.out[axis] + inner.window[axis].size - 1;
    }
    blocks.out[axis] = inner.in[axis];
  }
  const int64_t lanes = tap_count(blocks.window) * channels;
  // Padding alone is worth it where a copy is needed anyway, since this one writes whole sectors.
  const bool is_ready = problem.x.type == problem.operand_type() &&
                        has_whole_vectors(problem.x, problem.unit_lanes());
  if ((lanes == channels && is_ready) || lanes > kMostLanes) return std::nullopt;

  // The padding lanes are written as zeros, so they may count as channels.
  const int64_t padded = round_up(lanes, problem.unit_lanes());
  ConvProblem result = with_new_weights(problem, inner, 1, problem.filters.value(), padded);
  for_each_row(
      problem, [&](int64_t filter, int64_t, const Extents& position, std::span<const float> row) {
        int64_t tap = 0;
        int64_t within = 0;
        for (int axis = 0; axis < 3; ++axis) {
          const int64_t block = blocks.window[axis].size;
          tap = (tap * inner.window[axis].size) + (position[axis] / block);
          within = (within * block) + (position[axis] % block);
        }
        std::copy(row.begin(), row.end(), weight_row(result, filter, tap) + (within * channels));
      });
  result.x = setting.workspace.dense(
      problem.operand_type(), {inner.samples, inner.in[0], inner.in[1], inner.in[2], padded});
  View thin = problem.x;
  while (thin.rank() < 5) thin = with_unit_axis(thin, 1);
  result.blocks = Blocks{thin, problem.prologue, blocks};
  result.preparation.push_back(space_to_depth_kernel(result));
  result.prologue = {};
  result.form += unfolds_rows ? "unfolded, " : "space to depth, ";
  return result;
}

}  // namespace cuboid::cuda
