#include "cuda/compile/tactics/sample/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "base/checked.hpp"
#include "base/error.hpp"
#include "cuda/compile/tactics/move/movement.hpp"

namespace cuboid::cuda {
namespace {

using Rule = Resize::Coordinates;

// The source of output o is (slope * o + intercept) / divisor.
struct Line {
  Dim slope;
  Dim intercept;
  Dim divisor;
};

// For the scale `up / down`.
Line exact_line(Rule rule, const Dim& in, const Dim& out, const Dim& up, const Dim& down) {
  switch (rule) {
    case Rule::kHalfPixelSymmetric:
      return {down * 2, ((1 - out) * down) + ((in - 1) * up), up * 2};
    case Rule::kPytorchHalfPixel:
      return {down * 2, (down - up) * min(out - 1, 1), up * 2};
    case Rule::kAlignCorners:
      return {in - 1, 0, max(out - 1, 1)};
    case Rule::kAsymmetric:
      return {down, 0, up};
    case Rule::kTfHalfPixelForNearest:
      return {down * 2, down, up * 2};
    default:
      return {down * 2, down - up, up * 2};
  }
}

// A scale as a fraction of small integers, which any scale that was a float32 is.
std::optional<std::pair<Dim, Dim>> scale_fraction(const Resize::Axis& axis, const Dim& in) {
  if (axis.scale == 0) return std::pair(axis.extent, in);
  constexpr double kLargestTerm = 1 << 28;
  for (int64_t down = 1; static_cast<double>(down) <= kLargestTerm; down *= 2) {
    const double up = axis.scale * static_cast<double>(down);
    if (up == std::floor(up) && up <= kLargestTerm)
      return std::pair<Dim, Dim>(static_cast<int64_t>(up), down);
  }
  return std::nullopt;
}

Line in_lowest_terms(const Line& line) {
  if (!is_static({line.slope, line.intercept, line.divisor})) return line;
  const int64_t common =
      std::gcd(std::gcd(line.slope.value(), line.intercept.value()), line.divisor.value());
  if (common == 0) return line;
  return {line.slope.value() / common, line.intercept.value() / common,
          line.divisor.value() / common};
}

// The same in floating point, for the rest; in terms of o, in and out.
std::string real_coordinate(Rule rule, const Resize::Axis& axis) {
  const std::string scale = axis.scale == 0 ? "(out / in)" : real_literal(axis.scale, DType::kF64);
  switch (rule) {
    case Rule::kTfCropAndResize:
      // From the nearer end, so that rounding cannot push an end of the input outside.
      return text(
          "out == 1 ? ({0} + {1}) / 2 * (in - 1) : 2 * o < out ? {0} * (in - 1) + o * (({1} - {0}) "
          "* (in - 1)) / (out - 1) : "
          "{1} * (in - 1) - (out - 1 - o) * (({1} - {0}) * (in - 1)) / (out - 1)",
          real_literal(axis.roi_start, DType::kF64), real_literal(axis.roi_end, DType::kF64));
    case Rule::kHalfPixelSymmetric:
      return text("(o + 0.5 - out / 2) / {} + (in - 1) / 2", scale);
    case Rule::kPytorchHalfPixel:
      return text("out > 1 ? (o + 0.5) / {} - 0.5 : 0", scale);
    case Rule::kAlignCorners:
      return "out > 1 ? o * (in - 1) / (out - 1) : 0";
    case Rule::kAsymmetric:
      return text("o / {}", scale);
    case Rule::kTfHalfPixelForNearest:
      return text("(o + 0.5) / {}", scale);
    default:
      return text("(o + 0.5) / {} - 0.5", scale);
  }
}

void define_coordinates(KernelSource& source, const Resize& op, std::span<const Resize::Axis> axes,
                        const View& x) {
  std::vector<Dim> slopes(x.shape.size());
  std::vector<Dim> intercepts(x.shape.size());
  std::vector<Dim> divisors(x.shape.size(), 1);
  std::string cases;
  bool is_exact = op.coordinates != Rule::kTfCropAndResize;
  for (const Resize::Axis& axis : axes) {
    cases += text("if (axis == {}) return {}; ", axis.axis, real_coordinate(op.coordinates, axis));
    const auto fraction = scale_fraction(axis, x.shape[axis.axis]);
    is_exact &= fraction.has_value();
    if (!is_exact) continue;
    const Line line = in_lowest_terms(exact_line(op.coordinates, x.shape[axis.axis], axis.extent,
                                                 fraction->first, fraction->second));
    slopes[axis.axis] = line.slope;
    intercepts[axis.axis] = line.intercept;
    divisors[axis.axis] = line.divisor;
    source.needs_index((line.slope * axis.extent) + (line.divisor * 2));
  }
  source.flag("kExact", is_exact);
  source.sizes("slope", slopes);
  source.sizes("intercept", intercepts);
  source.sizes("divisor", divisors);
  source.member(
      text("DEVICE f64 coordinate(int axis, f64 o) const {{ const f64 in = this->in(axis), out = "
           "this->out(axis); {}return 0; }}",
           cases));
  const Resize::Axis& first = axes.front();
  source.member(text("DEVICE f64 scale() const {{ return {}; }}",
                     first.scale == 0 ? text("f64(out({0})) / in({0})", first.axis)
                                      : real_literal(first.scale, DType::kF64)));
}

bool needs_filter(const Resize& op) {
  return op.interpolation == Interpolation::kCubic ||
         (op.interpolation == Interpolation::kLinear && op.antialias);
}

void define_resize(KernelSource& source, const Resize& op, std::span<const Resize::Axis> axes,
                   const View& x, const Output& output) {
  std::vector<int64_t> slots(x.shape.size(), -1);
  std::vector<int64_t> resized;
  for (const Resize::Axis& axis : axes) {
    slots[axis.axis] = std::ssize(resized);
    resized.push_back(axis.axis);
  }
  source.type("X", x.type);
  source.type("Real", x.type == DType::kF64 ? DType::kF64 : DType::kF32);
  source.constant("kRank", x.rank());
  source.constant("kResized", std::ssize(resized));
  source.constant("kInterpolation", static_cast<int>(op.interpolation));
  source.constant("kRounding", static_cast<int>(op.rounding));
  source.flag("kFilters", needs_filter(op));
  source.flag("kAntialias", op.antialias);
  source.flag("kExcludeOutside", op.exclude_outside);
  source.flag("kExtrapolates", op.coordinates == Rule::kTfCropAndResize);
  source.real("kCubicCoefficient", op.cubic_coefficient);
  const std::string outside = real_literal(op.extrapolation_value, DType::kF64);
  source.member(text("DEVICE Wide<X> outside() const {{ return {}({}); }}",
                     is_integer(x.type) ? "saturating_cast<X>" : "Wide<X>", outside));
  source.table("slot", slots);
  source.table("resized_axis", resized);
  source.extents("in", x.shape);
  source.extents("out", output.target.shape);
  source.sizes("x_stride", x.strides_elems);
  source.input("x", x);
  define_coordinates(source, op, axes, x);
}

Kernel resize_kernel(const Resize& op, std::span<const Resize::Axis> axes, const View& x,
                     const Output& output) {
  KernelSource source("sample/resize.cuh");
  define_resize(source, op, axes, x, output);
  const bool resizes_channels = std::ranges::count(axes, x.rank() - 1, &Resize::Axis::axis) > 0;
  return finish_row_items(source, output, resizes_channels ? 1 : widest_vector(x));
}

Kernels resize_kernels(const Setting& setting, const Resize& op, const View& x,
                       const Output& output) {
  std::vector<Resize::Axis> axes = op.axes;
  if (axes.empty()) axes.push_back({.axis = 0, .extent = x.shape[0]});
  constexpr size_t kMostBlendedAxes = 3;
  const size_t together = needs_filter(op)                              ? 1
                          : op.interpolation == Interpolation::kNearest ? kMaxRank
                                                                        : kMostBlendedAxes;
  Kernels kernels;
  View current = x;
  for (std::span<const Resize::Axis> rest = axes; !rest.empty();) {
    const auto now = rest.first(std::min(together, rest.size()));
    rest = rest.subspan(now.size());
    Shape shape = current.shape;
    for (const Resize::Axis& axis : now) shape[axis.axis] = axis.extent;
    const Output next =
        rest.empty() ? output : Output{setting.workspace.dense(arithmetic_type(x.type), shape)};
    kernels.push_back(resize_kernel(op, now, current, next));
    current = next.target;
  }
  return kernels;
}

constexpr int kMarchingThreads = 256;

bool can_march(const Resize& op, const View& x, const Output& output) {
  const int64_t lanes = kPointerAlignment / size_bytes(x.type);
  return !needs_filter(op) && op.coordinates != Rule::kTfCropAndResize && !op.axes.empty() &&
         x.rank() <= 5 && op.axes.front().axis == 1 && op.axes.back().axis < x.rank() - 1 &&
         arithmetic_type(x.type) == DType::kF32 && is_float(output.target.type) &&
         size_bytes(x.type) > 1 && has_whole_vectors(x, lanes) && x.channels().is_constant() &&
         x.channels().value() <= lanes * kMarchingThreads;
}

Tactic marching_tactic(const Setting& setting, const Resize& op, const View& x,
                       const Output& output, const std::optional<Statistics>& statistics,
                       int64_t stretch) {
  const View& y = output.target;
  const int64_t width = kPointerAlignment / size_bytes(x.type);
  const int64_t vectors = ceil_div(x.channels().value(), width);
  const Dim area = element_count(Shape(y.shape.begin() + 2, y.shape.end() - 1));
  const Dim tiles = ceil_div(area, kMarchingThreads / vectors);
  const Dim stretches = ceil_div(y.shape[1], stretch);
  // Sums without a pivot would not do for FP32's own precision.
  std::optional<View> partial;
  if (statistics && is_half(y.type)) partial = partial_sums_buffer(setting, y, tiles * stretches);
  KernelSource source("sample/resize_marching.cuh");
  define_resize(source, op, op.axes, x, output);
  define_output(source, output, width);
  define_partial_sums(source, partial, statistics);
  source.constant("kWidth", width);
  source.constant("kVectors", vectors);
  source.constant("kChannels", x.channels().value());
  source.constant("kStretch", stretch);
  source.size("area", area);
  source.extent("tiles", tiles);
  source.extent("stretches", stretches);
  const Dim blocks = y.shape[0] * tiles * stretches;
  constexpr int64_t kPairBytes = 8;
  Tactic tactic{text("marching sample {}", stretch),
                {source.finish(blocks, kMarchingThreads, kMarchingThreads * width * kPairBytes)}};
  if (partial) {
    tactic.kernels.push_back(statistics_from_partial_sums(setting, y, *partial, *statistics));
  } else if (statistics) {
    for (Kernel& pass : channel_statistics_kernels(setting, y, *statistics))
      tactic.kernels.push_back(std::move(pass));
  }
  // A block waits for each of its planes in turn, and blends two more than it needs.
  constexpr double kPlaneMicroseconds = 0.25;
  tactic.estimate_us = (static_cast<double>(stretch) * kPlaneMicroseconds) +
                       (setting.memory_us(y) / static_cast<double>(stretch)) +
                       (statistics && !partial ? setting.memory_us(y) : 0);
  return tactic;
}

}  // namespace

Tactics resize_tactics(const Setting& setting, const Resize& op, const View& x,
                       const Output& output, const std::optional<Statistics>& statistics) {
  const View& y = output.target;
  Tactics tactics("sample", resize_kernels(setting, op, x, output));
  Tactic& plain = tactics.offered[0];
  // Its arithmetic takes about as long as writing the result, and so does reading that again.
  plain.estimate_us = setting.memory_us(y) * (statistics ? 2 : 1);
  for (Kernel& pass : statistics ? channel_statistics_kernels(setting, y, *statistics) : Kernels())
    plain.kernels.push_back(std::move(pass));
  if (can_march(op, x, output)) {
    for (const int64_t stretch : {4, 8, 16, 32})
      tactics.offered.push_back(marching_tactic(setting, op, x, output, statistics, stretch));
  }
  double floor_us = setting.device.rates.launch_us + setting.memory_us(x) + setting.memory_us(y);
  for (const View& operand : output.fused.operands) floor_us += setting.memory_us(operand);
  for (Tactic& tactic : tactics.offered) tactic.estimate_us += floor_us;
  return tactics;
}

Kernel grid_sample_kernel(const GridSample& op, const View& x, const View& grid, const View& y) {
  const Shape points(y.shape.begin(), y.shape.end() - 1);
  std::vector<Dim> sample_strides(points.size(), 0);
  sample_strides[0] = x.strides_elems[0];
  KernelSource source("sample/grid_sample.cuh");
  source.type("X", x.type);
  source.type("Grid", grid.type);
  source.constant("kRank", x.rank() - 2);
  source.constant("kInterpolation", static_cast<int>(op.interpolation));
  source.constant("kBorder", static_cast<int>(op.border));
  source.flag("kAlignCorners", op.align_corners);
  source.extents("in", {x.shape.begin() + 1, x.shape.end() - 1});
  source.sizes("x_stride", x.strides_elems);
  source.offsets("sample_offset", points, sample_strides);
  source.offsets("grid_offset", points, grid.strides_elems);
  source.size("grid_step", grid.channel_stride());
  source.input("x", x);
  source.input("grid", grid);
  return finish_row_items(source, {.target = y}, widest_vector(x));
}

}  // namespace cuboid::cuda
