#include <array>
#include <set>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/conv/march.hpp"
#include "cuda/compile/tactics/conv/staging.hpp"

namespace cuboid::cuda {
namespace {

// See conv_sweep.cuh.
struct Schedule : WarpTiles {
  int64_t tile_h = 0;
  int64_t tile_w = 0;
  int64_t chunk = 0;  // vectors

  int64_t unit_parts = 1;
  int64_t slots = 0;
  int64_t chunks = 0;
  int64_t plane_stages = 0;  // for one output plane
  int64_t steps = 0;         // of a stage
  int64_t step_units = 0;    // of weights
  int64_t halo_voxels = 0;
  int64_t sheet_units = 0;
  int64_t shared_bytes = 0;

  int64_t loads() const { return ceil_div(halo_voxels, threads() / (chunk * unit_parts)); }
  int64_t weight_units() const { return plane_stages * steps * step_units; }
};

int64_t span_of(const WindowAxis& axis, int64_t outputs) {
  return ((outputs - 1) * axis.stride) + axis.size;
}
bool has_prologue(const ConvProblem& problem) { return !problem.prologue.expr.empty(); }
// cp.async can neither apply a prologue nor round to TF32.
bool copies_directly(const Setting& setting, const ConvProblem& problem) {
  return setting.device.features.async_copies && !has_prologue(problem) &&
         problem.operand_type() != DType::kF32;
}
int64_t line_count(const Window& window, const Schedule& s) {
  return std::min(span_of(window[1], s.slices), s.slices * window[1].size);
}
March march_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  return {setting,
          problem.geometry,
          {s.tile_h, s.tile_w, ceil_div(problem.filters.value(), s.columns),
           s.blocks_per_multiprocessor}};
}

bool fit(const Setting& setting, const ConvProblem& problem, Schedule& s) {
  constexpr int64_t kOtherRegisters = 44, kPrologueRegisters = 20, kRegistersPerHeldLoad = 5;
  constexpr int64_t kMostLoads = 16, kMostStageProducts = 640;
  const Window& window = problem.geometry.window;
  s.slots = March::slots(window);
  s.unit_parts = problem.unit_parts();
  s.chunks = ceil_div(problem.vectors(), s.chunk);
  s.plane_stages = March::phases(window) * s.chunks;
  s.steps = ceil_div(window[2].size * s.chunk, 2);
  s.step_units = window[1].size * 2 * s.slots * s.columns;
  s.halo_voxels = span_of(window[1], s.tile_h) * span_of(window[2], s.tile_w);
  // The skew spreads the 8 units that a quarter warp writes over all banks.
  s.sheet_units = round_up(s.halo_voxels, 8) + (ceil_div(8, s.chunk) % 8);
  s.shared_bytes = (16 * ((2 * s.chunk * s.sheet_units) + s.weight_units())) +
                   (8 * s.warps * (problem.statistics ? s.columns : 2));
  const int64_t registers =
      (s.slots * s.sums()) + (4 * line_count(window, s)) + (s.columns / 2) +
      (s.loads() * (copies_directly(setting, problem) ? 1 : kRegistersPerHeldLoad)) +
      (has_prologue(problem) ? kPrologueRegisters : 0) + (problem.statistics ? s.columns / 2 : 0) +
      kOtherRegisters;
  s.blocks_per_multiprocessor = s.blocks_by_registers(registers);
  while (s.blocks_per_multiprocessor > 0 &&
         s.shared_bytes > setting.device.shared_bytes_per_block(s.blocks_per_multiprocessor))
    --s.blocks_per_multiprocessor;
  return s.blocks_per_multiprocessor > 0 && s.loads() <= kMostLoads &&
         s.steps * window[1].size * s.slots * s.sums() / 4 <= kMostStageProducts;
}

BlockWork work_of(const ConvProblem& problem, const Schedule& s, int64_t planes) {
  constexpr int64_t kInstructionsPerLoad = 5, kInstructionsPerPrologue = 36,
                    kInstructionsPerStage = 40;
  constexpr int64_t kInstructionsPerSum = 4, kInstructionsPerKeptSum = 6, kWaitsToStart = 3;
  constexpr int64_t kBarrierWeight = 10;  // no other block fills the wait
  const Window& window = problem.geometry.window;
  const int64_t stages = planes * s.plane_stages;
  const int64_t per_load =
      kInstructionsPerLoad + (has_prologue(problem) ? kInstructionsPerPrologue : 0);
  const int64_t per_sum =
      s.slots + (problem.statistics ? kInstructionsPerKeptSum : kInstructionsPerSum);
  return {
      .is_of_integers = problem.zero_point.has_value(),
      .products = s.warps * stages * s.steps * window[1].size * s.slots * s.sums() / 4,
      .matrix_loads = s.warps * stages * s.steps *
                      ((line_count(window, s) * window[2].stride) +
                       (window[1].size * s.slots * ceil_div(s.columns, 16))),
      .copied_units = (stages * s.chunk * s.unit_parts * s.halo_voxels) + s.weight_units(),
      .other_instructions = s.warps * ((stages * ((s.loads() * per_load) + kInstructionsPerStage)) +
                                       (planes * s.sums() * per_sum)),
      .barriers = stages * kBarrierWeight,
      .load_waits = kWaitsToStart};
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem) {
  // Warps, one across, and the slices and columns of each.
  constexpr std::array<WarpTiles, 14> kTiles = {{{8, 1, 2, 64},
                                                 {4, 1, 2, 64},
                                                 {8, 1, 2, 48},
                                                 {8, 1, 4, 32},
                                                 {8, 1, 2, 32},
                                                 {4, 1, 2, 32},
                                                 {12, 1, 2, 32},
                                                 {8, 1, 4, 16},
                                                 {4, 1, 4, 16},
                                                 {16, 1, 2, 16},
                                                 {8, 1, 2, 16},
                                                 {8, 1, 4, 8},
                                                 {4, 1, 4, 8},
                                                 {8, 1, 1, 64}}};
  constexpr int64_t kLargestChunk = 8;
  const int64_t vectors = problem.vectors();
  std::set<int64_t> chunks = {std::min(vectors, 2 / problem.unit_parts()),
                              std::min<int64_t>(vectors, 2), std::min<int64_t>(vectors, 4),
                              std::min(vectors, kLargestChunk)};
  if (vectors % 6 == 0) chunks.insert(6);
  const double memory_us = memory_floor_us(setting, problem);
  std::vector<Schedule> found;
  for (const WarpTiles& tiles : kTiles) {
    if (problem.pools_planes && tiles.slices % 2 != 0) continue;
    std::vector<Schedule> alike;
    for (const int64_t along_w : {1, 2, 4}) {
      for (const int64_t chunk : chunks) {
        Schedule s{tiles, tiles.warps / along_w * tiles.slices, 16 * along_w, chunk};
        if (!fit(setting, problem, s)) continue;
        const March march = march_of(setting, problem, s);
        s.estimate_us = estimate_us(
            setting, s, setting.typical(march.blocks()),
            work_of(problem, s, static_cast<int64_t>(march.typical_planes())), memory_us);
        // With one warp to a tensor core, nothing hides its stores and barriers.
        constexpr double kLoneWarpSlack = 1.25;
        if (s.warps * s.blocks_per_multiprocessor <= kSchedulers) s.estimate_us *= kLoneWarpSlack;
        alike.push_back(s);
      }
    }
    keep_best(alike, 1);
    found.insert(found.end(), alike.begin(), alike.end());
  }
  return found;
}

// [tile of filters][phase][chunk][step][tap along H][half of the step][slot][column]
View sweep_weights(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const Window& window = problem.geometry.window;
  const int64_t width = problem.fragment_width(s.columns);
  const auto unit_at = [=](int64_t i) {
    const int64_t set = i / s.columns;
    const int64_t step = i % s.weight_units() / s.step_units;
    const int64_t unit = (step % s.steps * 2) + (set / s.slots % 2);
    const int64_t tap_d =
        ((s.slots - 1 - (set % s.slots)) * window[0].stride) + (step / s.steps / s.chunks);
    const int64_t tap_h = set / s.slots / 2 % window[1].size;
    if (tap_d >= window[0].size || unit / s.chunk >= window[2].size) return WeightUnit{};
    return WeightUnit{(i / s.weight_units() * s.columns) + filter_of_column(i % s.columns, width),
                      (((tap_d * window[1].size) + tap_h) * window[2].size) + (unit / s.chunk),
                      (step / s.steps % s.chunks * s.chunk) + (unit % s.chunk)};
  };
  return packed_weights(setting, problem, text("sweep {} {} {}", s.columns, width, s.chunk),
                        ceil_div(problem.filters.value(), s.columns) * s.weight_units(), unit_at,
                        problem.unit_lanes());
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const March march = march_of(setting, problem, s);
  ConvTacticBuilder builder(setting, problem, problem.operand_type(), problem.unit_lanes(), true);
  KernelSource source("conv/sweep/conv_sweep.cuh");
  builder.define_input(source);
  builder.define_result(source, problem.fragment_width(s.columns));
  builder.define_statistics(source, march.workers());
  define_warp_tiles(source, s, copies_directly(setting, problem));
  march.define(source);
  source.constant("kChunkVectors", s.chunk);
  source.constant("kSheetUnits", s.sheet_units);
  source.constant("kChannels", problem.channels.value());
  source.constant("kFilters", problem.filters.value());
  source.flag("kRagged", !problem.channels.is_multiple_of(problem.unit_lanes()));
  source.flag("kWholeTiles", problem.filters.is_multiple_of(s.columns));
  const Geometry& geometry = problem.geometry;
  source.flag("kFillsTiles", !problem.pools_planes && march.fills_tiles());
  source.flag("kPools", problem.pools_planes);
  source.needs_int32(geometry.in[1] * geometry.in[2] * *row_pitch(builder.x()));
  source.input("weights", sweep_weights(setting, problem, s));
  return builder.finish(
      text("sweep {}x{}x{} by {} in {}/{}", s.tile_h, s.tile_w, s.columns,
           s.chunk * problem.unit_lanes(), s.warps, s.blocks_per_multiprocessor),
      source.finish(march.blocks(), static_cast<int>(s.threads()), s.shared_bytes), s.estimate_us);
}

}  // namespace

Offer offer_sweep(const Setting& setting, const ConvProblem& given) {
  if (!suits_staging(setting, given)) return {};
  if (given.pads_with_levels()) return {.declined = kPadsWithLevels};
  if (!given.is_ordinary()) return {.declined = kNotOrdinary};
  if (!March::can_walk(given.geometry.window)) return {.declined = kCannotWalk};
  const ConvProblem problem = with_plane_as_rows(given, 16);
  const std::vector<Schedule> fitting = schedules(setting, problem);
  if (fitting.empty()) return {.declined = "the weights and two stages exceed shared memory"};
  return offer_best(setting, problem, fitting, 3, tactic_of);
}

}  // namespace cuboid::cuda
