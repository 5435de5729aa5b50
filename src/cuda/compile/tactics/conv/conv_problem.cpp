#include "cuda/compile/tactics/conv/conv_problem.hpp"

#include "base/checked.hpp"
#include "cuda/compile/tactics/move/movement.hpp"

namespace cuboid::cuda {
namespace {

// Defines what conv_output.cuh needs besides the window.
void define_places(KernelSource& source, const std::optional<Interleave>& given,
                   const Geometry& geometry) {
  const Interleave none{std::vector<int64_t>(geometry.rank(), 1), Shape(geometry.rank(), 0),
                        geometry.out, 1};
  const Interleave& interleave = given ? *given : none;
  std::vector<int64_t> is_cropped;
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    const bool is_whole = interleave.crop[axis] == 0 &&
                          interleave.extents[axis] == geometry.out[axis] * interleave.phases[axis];
    is_cropped.push_back(is_whole ? 0 : 1);
  }
  source.flag("kInterleaves", given.has_value());
  source.constant("kRealFilters", interleave.real_filters);
  source.constant("kPhaseFilters", round_up(interleave.real_filters, kChannelPadding));
  source.table("phases", interleave.phases);
  source.table("is_cropped", is_cropped);
  source.extents("crop", interleave.crop);
  source.extents("interleaved", interleave.extents);
}

Kernel split_sum_kernel(const ConvProblem& problem, const View& parts) {
  constexpr int64_t kWidth = 4;
  const Dim vectors = ceil_div(parts.channels(), kWidth);
  KernelSource source("conv/split_sum.cuh");
  source.constant("kWidth", kWidth);
  source.constant("kSplits", parts.shape[0].value());
  source.type("Sum", parts.type);
  source.size("rows", parts.shape[1]);
  source.size("vectors", vectors);
  source.size("partial_pitch", parts.strides_elems[1]);
  source.input("partial", parts);
  define_window(source, problem.geometry);
  define_places(source, problem.interleave, problem.geometry);
  define_output(source, problem.output, kWidth);
  return source.finish_items(parts.shape[1] * vectors, 128);
}

}  // namespace

ConvTacticBuilder::ConvTacticBuilder(const Setting& setting, const ConvProblem& problem)
    : setting_(setting),
      problem_(problem),
      type_(problem.operand_type()),
      x_(problem.x),
      kernels_(problem.preparation) {
  if (!kernels_.empty()) extra_us_ += pass_us(x_);
}

ConvTacticBuilder::ConvTacticBuilder(const Setting& setting, const ConvProblem& problem, DType type,
                                     int64_t width, bool takes_prologue)
    : ConvTacticBuilder(setting, problem) {
  type_ = type;
  if (problem.prologue.expr.empty()) {
    x_ = as_rows(x_, width, type);
  } else if (takes_prologue && (x_.type == type || problem.zero_point) && row_pitch(x_) &&
             has_whole_vectors(x_, width / problem.unit_parts())) {
    prologue_ = problem.prologue;
  } else {
    std::vector<View> operands = {x_};
    operands.insert(operands.end(), problem.prologue.operands.begin(),
                    problem.prologue.operands.end());
    x_ = setting.workspace.padded(type, x_.shape, width);
    kernels_.push_back(map_kernel(problem.prologue.expr, operands, x_));
    extra_us_ += pass_us(x_);
  }
}

double ConvTacticBuilder::pass_us(const View& view) const {
  return setting_.device.rates.launch_us + (2 * setting_.memory_us(view));
}

View ConvTacticBuilder::as_rows(const View& view, int64_t width, DType type) {
  // The matrices of a batch may lie anywhere; only their own rows must be evenly spaced.
  if (problem_.batch && view.type == type && has_whole_vectors(view, width) &&
      (view.channels() == 1 || view.channel_stride() == 1)) {
    return view;
  }
  const size_t before = kernels_.size();
  View rows = cuda::as_rows(setting_, view, type, width, kernels_);
  if (kernels_.size() > before) extra_us_ += pass_us(rows);
  return rows;
}

void ConvTacticBuilder::define_input(KernelSource& source) const {
  define_window(source, problem_.geometry, problem_.is_transposed);
  source.type("X", type_);
  source.type("Source", x_.type);
  source.type("Sum", problem_.sum_type());
  source.constant("kZeroPoint", problem_.zero_point.value_or(0));
  source.type("Half", is_half(x_.type) ? x_.type : DType::kF16);
  source.size("x_pitch", problem_.batch ? x_.strides_elems[x_.rank() - 2] : *row_pitch(x_));
  source.input("x", x_);
  define_prologue(source, prologue_, x_);
}

void ConvTacticBuilder::define_result(KernelSource& source, int64_t width, int64_t splits) {
  source.constant("kWidth", width);
  source.constant("kSplits", splits);
  if (splits == 1) {
    define_places(source, problem_.interleave, problem_.geometry);
    define_output(source, problem_.output, width);
    return;
  }
  const Dim rows = problem_.pairs ? problem_.output.target.rows() : problem_.rows();
  split_results_ = setting_.workspace.padded(problem_.sum_type(),
                                             {splits, rows, problem_.filters * problem_.groups});
  define_places(source, std::nullopt, problem_.geometry);
  define_output(source, {.target = *split_results_}, width);
}

void ConvTacticBuilder::define_statistics(KernelSource& source, const Dim& rows) {
  if (problem_.statistics && !problem_.interleave && problem_.suits_tensor_cores()) {
    partial_sums_ = partial_sums_buffer(setting_, problem_.output.target, rows);
  }
  define_partial_sums(source, partial_sums_, problem_.statistics);
}

Tactic ConvTacticBuilder::finish(const std::string& name, Kernel kernel, double estimate_us) {
  const View& y = problem_.output.target;
  kernels_.push_back(std::move(kernel));
  if (split_results_) kernels_.push_back(split_sum_kernel(problem_, *split_results_));
  if (partial_sums_) {
    kernels_.push_back(
        statistics_from_partial_sums(setting_, y, *partial_sums_, *problem_.statistics));
  } else if (problem_.statistics) {
    for (Kernel& pass : channel_statistics_kernels(setting_, y, *problem_.statistics)) {
      kernels_.push_back(std::move(pass));
    }
    extra_us_ += pass_us(y) / 2;
  }
  return {problem_.form + name, std::move(kernels_), estimate_us + extra_us_};
}

double overlapped_us(const Setting& setting, double cycles, double memory_us,
                     double unhidden_share) {
  const double us = cycles / setting.device.rates.cycles_per_us;
  return setting.device.rates.launch_us + std::max(us, memory_us) +
         (unhidden_share * std::min(us, memory_us));
}

double memory_floor_us(const Setting& setting, const ConvProblem& problem) {
  double read_share = 1;  // a window smaller than its stride skips inputs
  for (const WindowAxis& axis : problem.geometry.window)
    read_share *=
        static_cast<double>(std::min(axis.size, axis.stride)) / static_cast<double>(axis.stride);
  double us =
      (read_share * setting.memory_us(problem.x)) + setting.memory_us(problem.output.target);
  for (const View& operand : problem.output.fused.operands) us += setting.memory_us(operand);
  if (problem.shortcut) {
    us += setting.memory_us(problem.shortcut->x) /
          real(element_count(problem.shortcut->geometry.each(&WindowAxis::stride)));
  }
  const Dim weights = problem.filters * problem.channels * problem.groups * problem.taps();
  return us + (static_cast<double>(setting.typical(weights) * size_bytes(problem.operand_type())) /
               setting.device.rates.bytes_per_us);
}

bool ConvProblem::pads_with_levels() const {
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    if (zero_point.value_or(0) != 0 && geometry.overhangs(axis)) return true;
  }
  return false;
}

// At most a unit, so that each store of a quad fills whole sectors.
int64_t ConvProblem::fragment_width(int64_t columns) const {
  if (columns % 32 == 0 && size_bytes(output.target.type) <= 2) return 8;
  return columns % 16 == 0 ? 4 : 2;
}

int64_t filter_of_column(int64_t column, int64_t fragment_width) {
  const int64_t within = column % (4 * fragment_width);
  return column - within + (column % 8 / 2 * fragment_width) + (within / 8 * 2) + (column % 2);
}

int64_t ConvProblem::store_batch(int64_t columns, int64_t most_columns) const {
  const int64_t group = 4 * fragment_width(columns);
  int64_t batch = std::clamp<int64_t>(most_columns / group, 1, 4);
  while (columns % (batch * group) != 0) --batch;
  return batch;
}

}  // namespace cuboid::cuda
