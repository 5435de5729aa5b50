#include "cuda/compile/tactics/attention/attention_mma_tactics.hpp"

#include <cmath>
#include <numbers>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/move/movement.hpp"

namespace cuboid::cuda {
namespace {

constexpr size_t kMatrices = 3;  // queries, keys and values, which the terms follow
constexpr int64_t kTermWidth = 8;

// The problem at the size to choose for.
struct Size {
  int64_t items;
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t channels;
  int64_t unit_lanes;

  int64_t steps() const { return ceil_div(depth, 2 * unit_lanes); }
};

struct Schedule {
  int64_t warps = 0;
  int64_t slices = 0;
  int64_t keys = 0;
  int64_t chunk = 0;
  int64_t stages = 0;
  int64_t blocks_per_multiprocessor = 0;
  double estimate_us = 0;

  int64_t tile_queries() const { return warps * slices * 16; }
  int64_t shared_bytes(const Size& size) const {
    const int64_t depth_pitch = (2 * size.steps()) + 1;
    const int64_t value_pitch = (chunk / size.unit_lanes) + 1;
    return 16 * ((tile_queries() * depth_pitch) + (stages * keys * (depth_pitch + value_pitch)));
  }
};

bool fit(const DeviceSpec& device, const Size& size, int64_t terms, Schedule& s) {
  constexpr int64_t kOtherRegisters = 48, kRegistersPerTerm = 12, kMostRegisters = 240;
  constexpr int64_t kRegistersPerScheduler = 512, kSchedulers = 4, kMostWarps = 24;
  const int64_t registers =
      (s.slices * (((s.chunk + s.keys) / 2) + 12)) + kOtherRegisters + (terms * kRegistersPerTerm);
  if (registers > kMostRegisters) return false;
  const int64_t warps =
      std::min(kSchedulers * (kRegistersPerScheduler / round_up(registers, 8)), kMostWarps);
  for (s.blocks_per_multiprocessor = warps / s.warps; s.blocks_per_multiprocessor > 0;
       --s.blocks_per_multiprocessor) {
    if (s.shared_bytes(size) <= device.shared_bytes_per_block(s.blocks_per_multiprocessor))
      return true;
  }
  return false;
}

// From the rates of a multiprocessor's parts. It only has to rank the tiles.
double estimate_us(const Setting& setting, const AttentionProblem& problem, const Size& size,
                   const Schedule& s) {
  constexpr double kInstructionsPerScore = 8, kLanesPerCycle = 128, kSharedBytesPerCycle = 128;
  constexpr double kUnhiddenShare = 0.4, kLoadWaitCycles = 700, kWarpsThatHideWaits = 8;
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const Rates& rates = setting.device.rates;
  // Cycles for one block and one stage.
  const double tensor = real(s.warps * s.slices * s.keys) / 8 * rates.mma_cycles *
                        (real(size.steps()) + (real(s.chunk) / real(2 * size.unit_lanes)));
  const double stage_bytes = real(16 * s.keys * ((2 * size.steps()) + (s.chunk / size.unit_lanes)));
  const double shared =
      real(s.warps) * (stage_bytes + real(s.slices * size.steps() * 512)) / kSharedBytesPerCycle;
  const double softmax =
      real(s.tile_queries()) / kLanesPerCycle *
      ((real(s.keys) * (kInstructionsPerScore + real(std::ssize(problem.op.score.code)))) +
       real(s.chunk));
  const double cache = stage_bytes / rates.l2_bytes_per_cycle;
  const double most = std::max({tensor, shared, softmax, cache});
  const double busy = most + (kUnhiddenShare * (tensor + shared + softmax + cache - most));

  const int64_t blocks =
      size.items * ceil_div(size.queries, s.tile_queries()) * ceil_div(size.channels, s.chunk);
  const int64_t each = std::max<int64_t>(ceil_div(blocks, setting.device.multiprocessors), 1);
  const int64_t together = std::min(each, s.blocks_per_multiprocessor);
  const double stages = real(ceil_div(size.keys, s.keys));
  const double starvation =
      std::sqrt(std::max(kWarpsThatHideWaits / real(together * s.warps), 1.0));
  const double waits = (s.stages == 1 ? stages : 1) * kLoadWaitCycles / real(together);
  return rates.launch_us +
         (real(each) * ((stages * busy * starvation) + waits) / rates.cycles_per_us);
}

// The best for each count of slices and keys, and each cut of the head.
std::vector<Schedule> schedules(const Setting& setting, const AttentionProblem& problem,
                                const Size& size) {
  constexpr int64_t kWidestChunk = 192, kMostWarps = 8;
  constexpr size_t kMostSchedules = 4;
  const int64_t terms = std::ssize(problem.inputs) - int64_t{kMatrices};
  const int64_t fewest_chunks = ceil_div(size.channels, kWidestChunk);
  std::vector<Schedule> found;
  for (int64_t chunks = fewest_chunks; chunks < 2 * fewest_chunks + (fewest_chunks > 1 ? 1 : 0);
       ++chunks) {
    for (const auto& [slices, keys] : {std::pair(1, 32), {1, 64}, {2, 32}, {2, 64}}) {
      std::optional<Schedule> best;
      for (int64_t warps = 2; warps <= kMostWarps; ++warps) {
        for (const int64_t stages : {2, 1}) {
          Schedule s{warps, slices, keys, round_up(ceil_div(size.channels, chunks), 16), stages};
          if (!fit(setting.device, size, terms, s)) continue;
          s.estimate_us = estimate_us(setting, problem, size, s);
          if (!best || s.estimate_us < best->estimate_us) best = s;
        }
      }
      if (best) found.push_back(*best);
    }
  }
  std::ranges::stable_sort(found, {}, &Schedule::estimate_us);
  found.resize(std::min(found.size(), kMostSchedules));
  return found;
}

// Whether float16 moves a score by no more than the rounding of its 16-bit query and key does.
bool suits_float16(const Tensor& term) {
  constexpr double kMostError = 0x1p-9;
  Tensor rounded(DType::kF16, {});
  for (int64_t i = 0; i < term.count(); ++i) {
    const double value = term.real(i);
    rounded.set_real(0, value);
    if (rounded.real(0) != value && !(std::abs(rounded.real(0) - value) <= kMostError))
      return false;
  }
  return true;
}

// A constant bias is read once for each score, so its rows are made whole vectors, and narrow.
View packed_term(const Setting& setting, const Tensor& term, bool may_be_narrow) {
  const DType type = may_be_narrow && suits_float16(term) ? DType::kF16 : DType::kF32;
  const int64_t keys = term.extents().back();
  Extents padded = term.extents();
  padded.back() = round_up(keys, kTermWidth);
  View view = setting.workspace.lazy_constant(type, padded, [=] {
    Tensor rows(type, padded);
    for (int64_t i = 0; i < term.count(); ++i)
      rows.set_real((i / keys * padded.back()) + (i % keys), term.real(i));
    return rows.bytes();
  });
  view.shape.back() = keys;
  view.padding = padded.back() - keys;
  return view;
}

// The inputs as the kernel reads them, and the launches that copy those which lie otherwise.
struct Operands {
  std::vector<View> views;
  Kernels copies;
  double copies_us = 0;

  Operands(const Setting& setting, const AttentionProblem& problem, int64_t unit_lanes)
      : views(problem.inputs) {
    const DType type = problem.arithmetic.operands;
    for (size_t i = 0; i < views.size(); ++i) {
      const Tensor* constant = problem.constants[i];
      if (i < kMatrices && (views[i].type != type || !has_whole_vectors(views[i], unit_lanes))) {
        views[i] = setting.workspace.padded(type, views[i].shape, unit_lanes);
        copies.push_back(copy_kernel(problem.inputs[i], views[i]));
        copies_us += setting.device.rates.launch_us + (2 * setting.memory_us(views[i]));
      } else if (i >= kMatrices && constant != nullptr && constant->type() == DType::kF32 &&
                 constant->extents().back() > 1) {
        const bool is_matrix = constant->extents().end()[-2] > 1;
        views[i] =
            packed_term(setting, *constant, is_half(type) && is_matrix && !problem.op.has_factor);
      }
    }
  }
};

void define_matrices(KernelSource& source, const std::string& name, const View& view,
                     const Shape& batch) {
  Shape shape = view.shape;
  std::ranges::copy(batch, shape.begin());
  source.input(name, view);
  source.offsets(name + "_offset", batch, broadcast(view, shape).strides_elems);
  source.size(name + "_pitch", view.strides_elems.end()[-2]);
}

// The positive number by which the score multiplies a query times a key, if it does nothing else.
std::optional<double> plain_scale(const Attention& op) {
  const std::vector<Instruction>& code = op.score.code;
  if (code[0].op != ScalarOp::kOperand || code[0].integer != 0) return std::nullopt;
  if (code.size() == 1) return 1;
  const bool scales = code.size() == 3 && code[1].op == ScalarOp::kConstant &&
                      code[1].real > 1e-12 && code[1].real < 1e12 && code[2].op == ScalarOp::kMul &&
                      code[2].arguments[0] != code[2].arguments[1];
  return scales ? std::optional(code[1].real) : std::nullopt;
}

void define_scores(KernelSource& source, const AttentionProblem& problem,
                   const std::vector<View>& views) {
  const std::optional<double> scale = plain_scale(problem.op);
  Fused score;
  if (!scale) score = {problem.op.score, {views.begin() + kMatrices, views.end()}};
  Fused factor;
  if (problem.op.has_factor) {
    const int weight = factor.expr.operand(0, DType::kF32);
    factor.expr.apply(ScalarOp::kMul, weight, factor.expr.operand(1, DType::kF32));
    factor.operands = {views.back()};
  }
  source.real("kLog2Scale", scale.value_or(1) * std::numbers::log2e);
  source.flag("kHasFactor", problem.op.has_factor);
  source.flag("kZeroesNan", problem.op.zeroes_nan);
  define_values(source, "score", score, problem.scores(), kTermWidth);
  define_values(source, "factor", factor, problem.scores(), kTermWidth);
}

Tactic tactic_of(const AttentionProblem& problem, const Operands& operands, const Size& size,
                 const Schedule& s) {
  const Shape scores = problem.scores();
  const Shape batch(scores.begin(), scores.end() - 2);
  const Dim query_tiles = ceil_div(scores.end()[-2], s.tile_queries());
  int64_t width = size.unit_lanes;
  while (s.chunk % (8 * width) != 0) width /= 2;

  KernelSource source("attention/attention_mma.cuh");
  source.type("X", problem.arithmetic.operands);
  source.constant("kDepth", size.depth);
  source.constant("kChannels", size.channels);
  source.constant("kChunk", s.chunk);
  source.constant("kKeys", s.keys);
  source.constant("kSlices", s.slices);
  source.constant("kStages", s.stages);
  source.constant("kWidth", width);
  source.constant("kBlocksPerMultiprocessor", s.blocks_per_multiprocessor);
  source.extent("queries", scores.end()[-2]);
  source.extent("keys", scores.back());
  source.extent("query_tiles", query_tiles);
  define_matrices(source, "q", operands.views[0], batch);
  define_matrices(source, "k", operands.views[1], batch);
  define_matrices(source, "v", operands.views[2], batch);
  define_scores(source, problem, operands.views);
  define_output(source, {.target = problem.target}, width);

  Kernels kernels = operands.copies;
  kernels.push_back(
      source.finish(element_count(batch) * query_tiles * ceil_div(size.channels, s.chunk),
                    static_cast<int>(32 * s.warps), s.shared_bytes(size)));
  return {text("running softmax {}x{}x{} {} warps {}/{}", s.tile_queries(), s.keys, s.chunk,
               s.warps, s.stages, s.blocks_per_multiprocessor),
          std::move(kernels), s.estimate_us + operands.copies_us, "running softmax"};
}

}  // namespace

Shape AttentionProblem::scores() const {
  Shape shape = target.shape;
  shape.back() = inputs[1].shape.end()[-2];
  return shape;
}

Tactics attention_mma_tactics(const Setting& setting, const AttentionProblem& problem) {
  Tactics tactics;
  if (!problem.arithmetic.is_reduced() || !setting.device.has_mma(problem.arithmetic.operands))
    return tactics;
  const Shape scores = problem.scores();
  const Size size{setting.typical(element_count(Shape(scores.begin(), scores.end() - 2))),
                  setting.typical(scores.end()[-2]),
                  setting.typical(scores.back()),
                  problem.inputs[0].channels().value(),
                  problem.target.channels().value(),
                  16 / size_bytes(problem.arithmetic.operands)};
  const std::vector<Schedule> found = schedules(setting, problem, size);
  if (found.empty()) {
    tactics.declined = {"not running softmax: a tile of such heads does not fit shared memory"};
    return tactics;
  }
  const Operands operands(setting, problem, size.unit_lanes);
  for (const Schedule& s : found) tactics.offered.push_back(tactic_of(problem, operands, size, s));
  return tactics;
}

}  // namespace cuboid::cuda
