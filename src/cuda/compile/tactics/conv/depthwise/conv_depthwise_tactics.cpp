#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"

namespace cuboid::cuda {
namespace {

struct Schedule {
  int64_t width = 0;  // channels of a thread
  int64_t tile_h = 0;
  int64_t tile_w = 0;
  int64_t runs = 1;  // pieces of the depth
  int64_t halo = 0;
  int64_t registers = 0;
  bool holds_weights = false;
  double estimate_us = 0;
};

constexpr int kThreads = 64;

int64_t slot_count(const ConvProblem& problem) {
  return ceil_div(problem.geometry.window[0].size, problem.geometry.window[0].stride);
}

bool fit(const ConvProblem& problem, Schedule& s) {
  const Window& window = problem.geometry.window;
  s.halo = (((s.tile_h - 1) * window[1].stride) + window[1].span()) *
           (((s.tile_w - 1) * window[2].stride) + window[2].span());
  const int64_t plane = s.halo * s.width * (is_half(problem.operand_type()) ? 3 : 4) / 2;
  constexpr int64_t kMostHeldWeights = 64, kWeightsInFlight = 8, kOtherRegisters = 32;
  s.holds_weights = problem.taps() * s.width <= kMostHeldWeights;
  s.registers = round_up(plane +
                             ((slot_count(problem) * s.tile_h * s.tile_w) +
                              (s.holds_weights ? problem.taps() : kWeightsInFlight)) *
                                 s.width +
                             kOtherRegisters,
                         8);
  constexpr int64_t kMostUnrolledProducts = 6000;
  return s.registers <= 255 &&
         problem.taps() * s.width * s.tile_h * s.tile_w <= kMostUnrolledProducts;
}

Dim run_length(const ConvProblem& problem, const Schedule& s) {
  return ceil_div(problem.geometry.out[0], s.runs);
}

Shape tile_counts(const ConvProblem& problem, const Schedule& s) {
  const Shape& out = problem.geometry.out;
  return {ceil_div(out[0], run_length(problem, s)), ceil_div(out[1], s.tile_h),
          ceil_div(out[2], s.tile_w)};
}

int64_t vector_count(const ConvProblem& problem, const Schedule& s) {
  return ceil_div(problem.groups, s.width);
}

double estimate_us(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const int64_t threads =
      setting.typical(problem.geometry.samples * element_count(tile_counts(problem, s))) *
      vector_count(problem, s);
  const int64_t warps =
      ceil_div(ceil_div(threads, 32), kSchedulers * setting.device.multiprocessors);
  constexpr int64_t kMostResidentWarps = 16;  // of a scheduler
  const int64_t resident = std::min(kRegistersPerLane / s.registers, kMostResidentWarps);
  const int64_t outputs = s.tile_h * s.tile_w;
  const double steps =
      real(setting.typical(run_length(problem, s)) + (s.runs > 1 ? slot_count(problem) - 1 : 0));
  const double loads =
      real(s.halo * std::min(problem.geometry.window[0].stride, problem.geometry.window[0].size));
  // Fitted to timings on Hopper.
  constexpr int64_t kInstructionsPerResult = 4, kInstructionsPerLoad = 2, kInstructionsPerStep = 30;
  constexpr double kCyclesPerInstruction = 1.9, kLoneCyclesPerInstruction = 1.6, kCyclesPerLane = 4;
  constexpr double kLoadWaitCycles = 900, kStartCycles = 1500, kUnhiddenMemoryShare = 0.2;
  const double instructions = real(outputs * s.width * (problem.taps() + kInstructionsPerResult)) +
                              (loads * real(kInstructionsPerLoad + s.width)) +
                              real(s.holds_weights ? 0 : problem.taps()) + kInstructionsPerStep;
  const double step =
      std::max({real(warps) * instructions * kCyclesPerInstruction,
                real(warps) * loads * kCyclesPerLane * real(s.width),
                real(ceil_div(warps, resident)) *
                    std::max(instructions * kLoneCyclesPerInstruction, kLoadWaitCycles)});
  return overlapped_us(setting, (steps * step) + kStartCycles, memory_floor_us(setting, problem),
                       kUnhiddenMemoryShare);
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem) {
  std::vector<Schedule> found;
  for (const int64_t width : {1, 2, 4, 8}) {
    if (width * size_bytes(problem.operand_type()) > 16) continue;
    for (const int64_t tile_h : {1, 2, 4}) {
      for (const int64_t tile_w : {1, 2, 4, 7, 8}) {
        Schedule s{width, tile_h, tile_w};
        if (!fit(problem, s)) continue;
        std::vector<Schedule> cuts;
        for (s.runs = 1; s.runs == 1 || s.runs <= setting.typical(problem.geometry.out[0]) / 2;
             s.runs *= 2) {
          s.estimate_us = estimate_us(setting, problem, s);
          cuts.push_back(s);
        }
        keep_best(cuts, 2);
        found.insert(found.end(), cuts.begin(), cuts.end());
      }
    }
  }
  return found;
}

// float32 [tap][channel]
View weights_by_tap(const Setting& setting, const ConvProblem& problem, int64_t pitch) {
  const int64_t taps = problem.taps();
  return setting.workspace.lazy_constant(
      DType::kF32, {taps, pitch}, [weights = *problem.constant_weights, taps, pitch] {
        Tensor packed(DType::kF32, {taps, pitch});
        for (int64_t i = 0; i < weights.count(); ++i) {
          packed.mutable_data<float>()[(i % taps * pitch) + (i / taps)] = weights.data<float>()[i];
        }
        return packed.bytes();
      });
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const Shape tiles = tile_counts(problem, s);
  const int64_t vectors = vector_count(problem, s);
  const Shape& out = problem.geometry.out;
  ConvTacticBuilder builder(setting, problem, problem.operand_type(), s.width, false);
  KernelSource source("conv/depthwise/conv_depthwise.cuh");
  builder.define_input(source);
  builder.define_result(source, s.width);
  builder.define_statistics(source, element_count(tiles));
  source.constant("kTileH", s.tile_h);
  source.constant("kTileW", s.tile_w);
  source.constant("kVectors", vectors);
  source.constant("kBlocksPerMultiprocessor",
                  std::min<int64_t>(kRegistersPerLane / s.registers, 8) * 128 / kThreads);
  source.flag("kHoldsWeights", s.holds_weights);
  source.flag("kWholeTiles", out[1].is_multiple_of(s.tile_h) && out[2].is_multiple_of(s.tile_w));
  source.extents("tiles", tiles);
  source.extent("run", run_length(problem, s));
  source.input("weights", weights_by_tap(setting, problem, vectors * s.width));
  return builder.finish(
      text("depthwise {}x{}x{} in {}", s.tile_h, s.tile_w, s.width, s.runs),
      source.finish_items(problem.geometry.samples * element_count(tiles) * vectors, kThreads),
      s.estimate_us);
}

}  // namespace

Offer offer_depthwise(const Setting& setting, const ConvProblem& problem) {
  if (problem.groups == 1 || problem.channels != 1) return {};
  if (problem.filters != 1 || !problem.constant_weights || problem.is_transposed ||
      problem.geometry.rank() != 3 || problem.geometry.window[0].dilation != 1) {
    return {.declined = "it takes one constant filter a channel, with no dilation in depth"};
  }
  return offer_best(setting, problem, schedules(setting, problem), 5, tactic_of);
}

}  // namespace cuboid::cuda
