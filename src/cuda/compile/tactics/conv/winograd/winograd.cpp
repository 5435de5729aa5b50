#include "cuda/compile/tactics/conv/winograd/winograd.hpp"

#include <array>
#include <cmath>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/hopper.hpp"

namespace cuboid::cuda {
namespace {

// What each tap gives to a point's weights, for points as winograd_input.cuh makes them.
constexpr std::array<std::array<float, 3>, kWinogradPoints> kTapShares = {
    {{1, 1, 1}, {1, -1, 1}, {2, 0, 0}, {0, 0, 2}}};

// With the pairs in place of one axis.
Geometry paired(Geometry geometry, int axis) {
  geometry.in[axis] = geometry.out[axis] = ceil_div(geometry.out[axis], 2);
  geometry.window[axis] = {};
  return geometry;
}

// Of D and H, the one that leaves the fewest points. A pool of planes wants its pairs along H.
std::optional<int> axis_to_pair(const Setting& setting, const ConvProblem& problem) {
  const Geometry& geometry = problem.geometry;
  const auto points = [&](int axis) {
    return setting.typical(element_count(paired(geometry, axis).in));
  };
  std::optional<int> best;
  for (int axis = problem.pools_planes ? 1 : 0; axis < 2; ++axis) {
    const WindowAxis& along = geometry.window[axis];
    if (along.size == 3 && along.stride == 1 && along.dilation == 1 &&
        setting.typical(geometry.out[axis]) > 1 && geometry.in[axis].lower_bound() >= 1 &&
        (!best || points(axis) < points(*best)))
      best = axis;
  }
  return best;
}

// [filters, points * taps, channels], or in groups [points * filters, taps, channels]. Nothing if
// one would overflow FP16.
std::optional<Tensor> point_weights(const ConvProblem& problem, int axis, bool in_groups) {
  const Window& window = problem.geometry.window;
  const int64_t filters = problem.filters.value();
  const int64_t channels = problem.channels.value();
  const int64_t taps = problem.taps() / 3;
  const int64_t lines = axis == 0 ? 1 : window[0].size;
  const int64_t run = taps / lines * channels;
  Tensor result(DType::kF32, in_groups ? Extents{kWinogradPoints * filters, taps, channels}
                                       : Extents{filters, kWinogradPoints * taps, channels});
  constexpr float kLargestHalf = 65504;
  bool fits = true;
  for (int64_t line = 0; line < filters * lines; ++line) {
    const float* given = problem.constant_weights->data<float>() + (line * 3 * run);
    for (int64_t point = 0; point < kWinogradPoints; ++point) {
      const int64_t filter = line / lines;
      const int64_t row =
          in_groups ? (point * filters) + filter : (filter * kWinogradPoints) + point;
      float* target = result.mutable_data<float>() + (((row * lines) + (line % lines)) * run);
      const std::array<float, 3>& shares = kTapShares[point];
      for (int64_t i = 0; i < run; ++i) {
        target[i] = (shares[0] * given[i]) + (shares[1] * given[run + i]) +
                    (shares[2] * given[(2 * run) + i]);
        fits &= std::abs(target[i]) <= kLargestHalf;
      }
    }
  }
  return fits ? std::optional(result) : std::nullopt;
}

std::vector<View> parts_of(const ConvProblem& problem) {
  return problem.parts.empty() ? std::vector{problem.x} : problem.parts;
}

Kernel input_kernel(const ConvProblem& given, const ConvProblem& inner, bool in_groups) {
  const int64_t width = given.unit_lanes();
  const Dim rows = inner.geometry.samples * element_count(inner.geometry.in);
  const Dim pitch = *row_pitch(inner.x);
  KernelSource source("conv/winograd/winograd_input.cuh");
  define_window(source, given.geometry);
  source.type("Source", given.x.type);
  Shape depths;
  Shape pitches;
  std::string choice;
  for (const View& part : parts_of(given)) {
    source.input(text("part{}", depths.size()), part);
    choice += text("i == {0} ? part{0}() : ", depths.size());
    depths.push_back(given.parts.empty() ? given.geometry.in[0] : part.shape[1]);
    pitches.push_back(*row_pitch(part));
  }
  source.member(text("DEVICE const Source* part(int i) const {{ return {}part0(); }}", choice));
  source.constant("kParts", std::ssize(depths));
  source.extents("part_depth", depths);
  source.sizes("part_pitch", pitches);
  define_prologue(source, given.prologue, given.x);
  source.constant("kAxis", inner.pairs->axis);
  source.constant("kWidth", width);
  source.extents("points", inner.geometry.in);
  source.size("rows", rows);
  source.size("vectors", given.vectors());
  source.size("point_step", in_groups ? given.channels : rows * pitch);
  source.size("y_pitch", pitch);
  source.output("y", inner.x);
  return source.finish_items(rows * given.vectors());
}

Kernel output_kernel(const ConvProblem& inner, const Output& output) {
  const int64_t width = std::min<int64_t>(16 / size_bytes(output.target.type), kChannelPadding);
  const int64_t filters = inner.filters.value();
  KernelSource source("conv/winograd/winograd_output.cuh");
  source.constant("kWidth", width);
  source.constant("kFilters", filters);
  source.size("rows", inner.rows());
  source.size("vectors", filters / width);
  source.input("sums", inner.output.target);
  define_pairs(source, inner);
  define_output(source, output, width);
  return source.finish_items(inner.rows() * (filters / width));
}

// The convolution of the points. They follow each other as samples do, or else as groups do.
std::optional<ConvProblem> of_points(const Setting& setting, const ConvProblem& given, int axis,
                                     bool in_groups) {
  ConvProblem inner = given;
  inner.constant_weights = point_weights(given, axis, in_groups);
  if (!inner.constant_weights) return std::nullopt;
  inner.packed = std::make_shared<std::map<std::string, View>>();
  inner.geometry = paired(given.geometry, axis);
  inner.pairs = {axis, given.geometry.out[axis]};
  const Shape& in = inner.geometry.in;
  Shape shape = {given.geometry.samples, in[0], in[1], in[2], given.channels};
  Dim& multiplied = in_groups ? shape.back() : shape.front();
  multiplied = multiplied * kWinogradPoints;
  inner.x = setting.workspace.padded(given.operand_type(), shape);
  inner.preparation.push_back(input_kernel(given, inner, in_groups));
  inner.prologue = {};
  inner.parts.clear();
  inner.form += "Winograd, ";
  return inner;
}

Offer offer_in_groups(const Setting& setting, const ConvProblem& given, ConvProblem inner) {
  const View sums =
      setting.workspace.dense(DType::kF32, {inner.rows(), inner.filters * kWinogradPoints});
  inner.groups = kWinogradPoints;
  inner.output = {.target = sums};
  inner.statistics.reset();
  const View& y = given.output.target;
  Kernels after = {output_kernel(inner, given.output)};
  double after_us = setting.device.rates.launch_us + setting.memory_us(sums) + setting.memory_us(y);
  for (const View& operand : given.output.fused.operands) after_us += setting.memory_us(operand);
  if (given.statistics) {
    for (Kernel& pass : channel_statistics_kernels(setting, y, *given.statistics))
      after.push_back(std::move(pass));
    after_us += setting.device.rates.launch_us + setting.memory_us(y);
  }
  inner.pairs.reset();
  Offer offer = {offer_staged(setting, inner).tactics};
  keep_best(offer.tactics, 3);
  for (Tactic& tactic : offer.tactics) {
    tactic.kernels.insert(tactic.kernels.end(), after.begin(), after.end());
    tactic.estimate_us += after_us;
  }
  return offer;
}

// Whether a third of the products could take longer than the passes and weights that replace them.
bool could_gain(const Setting& setting, const ConvProblem& problem, bool in_groups) {
  const Rates& rates = setting.device.rates;
  const double weights = real(setting.typical(problem.filters * problem.channels * problem.taps()));
  const double operand_bytes = real(size_bytes(problem.operand_type()));
  const double products_per_cycle = in_groups
                                        ? kStepBytes * 16 * 8 / operand_bytes / rates.mma_cycles
                                        : rates.tensor_flops_per_cycle / operand_bytes;
  const double saved_us = real(setting.typical(problem.rows())) * weights / 3 / products_per_cycle /
                          real(setting.device.multiprocessors) / rates.cycles_per_us;
  constexpr double kMostInputBytes = 1 << 30;  // the points take twice as much again
  if (setting.memory_us(problem.x) * rates.bytes_per_us > kMostInputBytes) return false;
  const double passes = problem.prologue.expr.empty() ? 2 : 1;
  return saved_us > rates.launch_us + (passes * setting.memory_us(problem.x)) +
                        (weights / 3 * operand_bytes / rates.bytes_per_us);
}

}  // namespace

void define_pairs(KernelSource& source, const ConvProblem& problem) {
  const Shape& out = problem.geometry.out;
  source.extent("pair_extent", problem.pairs ? problem.pairs->extent : 0);
  source.extent(
      "pair_step",
      problem.pairs ? element_count(Shape(out.begin() + problem.pairs->axis + 1, out.end())) : 0);
}

Offer offer_winograd(const Setting& setting, const ConvProblem& problem) {
  constexpr int64_t kFewestChannels = 32;
  // Other narrow floats have no digits to spare.
  const bool has_digits = problem.arithmetic.tf32 || problem.operand_type() == DType::kF16;
  if (!problem.is_ordinary() || problem.zero_point || !has_digits ||
      !setting.device.has_mma(problem.operand_type()) || problem.interleave ||
      problem.channels.value() < kFewestChannels || arithmetic_type(problem.x.type) != DType::kF32)
    return {};
  const bool in_groups = !suits_wgmma(setting, problem);
  const Shape& out = problem.geometry.out;
  if ((in_groups && (problem.normed || problem.pools_planes)) ||
      (problem.pools_planes && !(out[1].is_multiple_of(2) && out[2].is_multiple_of(2))))
    return {};
  const std::optional<int> axis = axis_to_pair(setting, problem);
  const auto is_rows = [&](const View& part) {
    return row_pitch(part) && has_whole_vectors(part, problem.unit_lanes());
  };
  if (!axis || !std::ranges::all_of(parts_of(problem), is_rows) ||
      !could_gain(setting, problem, in_groups) ||
      (in_groups && !(problem.channels.is_multiple_of(kChannelPadding) &&
                      problem.filters.is_multiple_of(kChannelPadding))))
    return {};
  const std::optional<ConvProblem> inner = of_points(setting, problem, *axis, in_groups);
  if (!inner) return {};
  if (in_groups) return offer_in_groups(setting, problem, *inner);
  Offer offer = {offer_wgmma(setting, *inner).tactics};
  keep_best(offer.tactics, 5);
  return offer;
}

}  // namespace cuboid::cuda
