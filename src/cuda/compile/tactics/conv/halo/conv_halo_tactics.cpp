#include <array>
#include <set>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/conv/staging.hpp"

namespace cuboid::cuda {
namespace {

// See conv_halo.cuh.
struct Schedule : WarpTiles {
  int64_t slice_w = 0;
  std::array<int64_t, 3> box = {};
  int64_t chunk = 0;  // vectors

  int64_t unit_parts = 1;
  int64_t chunks = 0;
  int64_t steps = 0;  // of a chunk
  int64_t stage_steps = 0;
  int64_t halo_voxels = 0;
  int64_t sheet_units = 0;
  int64_t loads_together = 0;
  int64_t shared_bytes = 0;

  int64_t loads() const { return ceil_div(halo_voxels, threads() / (chunk * unit_parts)); }
};

int64_t span_of(const WindowAxis& axis, int64_t outputs) {
  return ((outputs - 1) * axis.stride) + axis.span();
}
bool has_prologue(const ConvProblem& problem) { return !problem.prologue.expr.empty(); }
int64_t step_units(const Window& window, const Schedule& s) {
  return window[1].size * 2 * s.tile_columns();
}
// Of input, that a warp loads in a step.
int64_t line_count(const Window& window, const Schedule& s) {
  return std::min(span_of(window[1], s.slices), s.slices * window[1].size);
}

bool fit(const Setting& setting, const ConvProblem& problem, Schedule& s) {
  constexpr int64_t kOtherRegisters = 36, kPrologueRegisters = 20, kRegistersPerLoad = 5;
  constexpr int64_t kMostTogether = 12, kMostStageProducts = 320, kMostHeldUnits = 5;
  const Window& window = problem.geometry.window;
  s.unit_parts = problem.unit_parts();
  s.chunks = ceil_div(problem.vectors(), s.chunk);
  s.steps = ceil_div(window[0].size * window[2].size * s.chunk, 2);
  s.halo_voxels =
      span_of(window[0], s.box[0]) * span_of(window[1], s.box[1]) * span_of(window[2], s.box[2]);
  // The skew spreads the 8 units that a quarter warp writes over all banks.
  s.sheet_units = round_up(s.halo_voxels, 8) + (ceil_div(8, s.chunk) % 8);
  s.loads_together = ceil_div(s.loads(), ceil_div(s.loads(), kMostTogether));
  const int64_t multiplying = (4 * line_count(window, s)) + (s.columns / 2);
  const int64_t loading =
      (kRegistersPerLoad * s.loads_together) + (has_prologue(problem) ? kPrologueRegisters : 0);
  const int64_t registers = s.sums() + std::max(multiplying, loading) + kOtherRegisters;
  const int64_t fixed_bytes =
      (16 * s.chunk * s.sheet_units) + (8 * s.warps * (problem.statistics ? s.columns : 2));
  for (int64_t blocks = s.blocks_by_registers(registers); blocks > 0; --blocks) {
    s.blocks_per_multiprocessor = blocks;
    for (s.stage_steps = s.steps; s.stage_steps > 0; --s.stage_steps) {
      const int64_t units = s.stage_steps * step_units(window, s);
      const int64_t products = s.stage_steps * window[1].size * s.sums() / 4;
      const bool is_async = setting.device.features.async_copies;
      if (s.steps % s.stage_steps != 0 || (products > kMostStageProducts && s.stage_steps > 1) ||
          (!is_async && units > kMostHeldUnits * s.threads())) {
        continue;
      }
      for (s.stages = is_async ? 3 : 2; s.stages >= 2; --s.stages) {
        s.shared_bytes =
            fixed_bytes + (16 * units * std::min(s.stages, s.chunks * s.steps / s.stage_steps));
        if (s.shared_bytes <= setting.device.shared_bytes_per_block(blocks)) return true;
      }
    }
  }
  return false;
}

BlockWork work_of(const ConvProblem& problem, const Schedule& s) {
  constexpr int64_t kInstructionsPerLoad = 22, kInstructionsPerPrologue = 36,
                    kInstructionsPerStep = 16;
  constexpr int64_t kInstructionsPerSum = 4, kInstructionsPerKeptSum = 7,
                    kInstructionsToStart = 100;
  const Window& window = problem.geometry.window;
  const int64_t steps = s.chunks * s.steps;
  const int64_t per_load =
      kInstructionsPerLoad + (has_prologue(problem) ? kInstructionsPerPrologue : 0);
  return {.is_of_integers = problem.zero_point.has_value(),
          .products = s.warps * steps * window[1].size * s.sums() / 4,
          .matrix_loads = s.warps * steps *
                          ((line_count(window, s) * window[2].stride) +
                           (window[1].size * ceil_div(s.columns, 16))),
          .copied_units =
              (s.chunks * s.chunk * s.unit_parts * s.halo_voxels) + (steps * step_units(window, s)),
          .other_instructions = s.warps * ((s.chunks * s.loads() * per_load) +
                                           (steps * kInstructionsPerStep) + kInstructionsToStart +
                                           (s.sums() * (problem.statistics ? kInstructionsPerKeptSum
                                                                           : kInstructionsPerSum))),
          .barriers = (steps / s.stage_steps) + s.chunks,
          .load_waits = (s.chunks * ceil_div(s.loads(), s.loads_together)) +
                        std::ssize(problem.output.fused.operands)};
}

// The ways to lay the warps of `tiles` over a box, with each size of chunk.
std::vector<Schedule> layouts(const ConvProblem& problem, const WarpTiles& tiles) {
  constexpr int64_t kLargestChunk = 8;
  const int64_t vectors = problem.vectors();
  std::set<int64_t> chunks = {std::min<int64_t>(vectors, 2), std::min<int64_t>(vectors, 4),
                              std::min(vectors, kLargestChunk)};
  if (vectors % 6 == 0) chunks.insert(6);
  const int64_t down = tiles.warps / tiles.across;
  std::vector<Schedule> found;
  for (const int64_t slice_w : {16, 8}) {
    for (int64_t along_d = 1; along_d <= down; along_d *= 2) {
      for (int64_t along_h = 1; along_d * along_h <= down; along_h *= 2) {
        const std::array box = {along_d * 16 / slice_w, along_h * tiles.slices,
                                down / along_d / along_h * slice_w};
        for (const int64_t chunk : chunks) found.push_back({tiles, slice_w, box, chunk});
      }
    }
  }
  return found;
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem) {
  // Warps, those across, and the slices and columns of each.
  constexpr std::array<WarpTiles, 22> kTiles = {
      {{4, 1, 4, 64}, {8, 1, 4, 64}, {4, 2, 4, 64}, {8, 2, 4, 64}, {4, 1, 2, 64}, {8, 1, 2, 64},
       {4, 1, 4, 48}, {8, 1, 4, 48}, {4, 2, 4, 48}, {4, 1, 8, 32}, {4, 2, 8, 32}, {4, 1, 7, 32},
       {4, 2, 7, 32}, {4, 4, 7, 32}, {4, 1, 4, 32}, {8, 1, 4, 32}, {4, 2, 4, 32}, {4, 1, 2, 32},
       {4, 1, 8, 16}, {4, 1, 4, 16}, {4, 1, 8, 8},  {4, 1, 4, 8}}};
  const Extents out = evaluate(problem.geometry.out, setting.symbols);
  const int64_t samples = setting.typical(problem.geometry.samples);
  const double memory_us = memory_floor_us(setting, problem);
  std::vector<Schedule> found;
  for (const WarpTiles& tiles : kTiles) {
    if (problem.pools_planes && tiles.slices % 2 != 0) continue;
    std::vector<Schedule> alike;
    for (Schedule& s : layouts(problem, tiles)) {
      if (!fit(setting, problem, s)) continue;
      int64_t blocks = samples * ceil_div(problem.filters.value(), s.tile_columns());
      for (int axis = 0; axis < 3; ++axis) blocks *= ceil_div(out[axis], s.box[axis]);
      s.estimate_us = estimate_us(setting, s, blocks, work_of(problem, s), memory_us);
      alike.push_back(s);
    }
    keep_best(alike, 1);
    found.insert(found.end(), alike.begin(), alike.end());
  }
  return found;
}

// [tile of filters][chunk][step][tap along H][half of the step][column]
View halo_weights(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const Window& window = problem.geometry.window;
  const int64_t per_step = step_units(window, s);
  const int64_t columns = s.tile_columns();
  const int64_t width = problem.fragment_width(s.columns);
  const int64_t count = ceil_div(problem.filters.value(), columns) * s.chunks * s.steps * per_step;
  const auto unit_at = [=](int64_t i) {
    const int64_t step = i / per_step;
    const int64_t unit = (step % s.steps * 2) + (i / columns % 2);
    const int64_t tap_d = unit / s.chunk / window[2].size;
    if (tap_d >= window[0].size) return WeightUnit{};
    const int64_t tap_dh = (tap_d * window[1].size) + (i % per_step / columns / 2);
    return WeightUnit{(step / s.steps / s.chunks * columns) + filter_of_column(i % columns, width),
                      (tap_dh * window[2].size) + (unit / s.chunk % window[2].size),
                      (step / s.steps % s.chunks * s.chunk) + (unit % s.chunk)};
  };
  return packed_weights(setting, problem,
                        text("halo {} {} {} {}", s.columns, width, s.across, s.chunk), count,
                        unit_at, problem.unit_lanes());
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  Shape tiles;
  for (int axis = 0; axis < 3; ++axis)
    tiles.push_back(ceil_div(problem.geometry.out[axis], s.box[axis]));
  const int64_t filter_tiles = ceil_div(problem.filters.value(), s.tile_columns());
  ConvTacticBuilder builder(setting, problem, problem.operand_type(), problem.unit_lanes(), true);
  KernelSource source("conv/halo/conv_halo.cuh");
  builder.define_input(source);
  builder.define_result(source, problem.fragment_width(s.columns));
  builder.define_statistics(source, element_count(tiles));
  define_warp_tiles(source, s, setting.device.features.async_copies);
  for (const auto& [name, value] : {std::pair("kSliceW", s.slice_w),
                                    {"kChunkVectors", s.chunk},
                                    {"kStageSteps", s.stage_steps},
                                    {"kSheetUnits", s.sheet_units},
                                    {"kLoadsTogether", s.loads_together},
                                    {"kFilterTiles", filter_tiles},
                                    {"kChannels", problem.channels.value()},
                                    {"kFilters", problem.filters.value()}}) {
    source.constant(name, value);
  }
  source.flag("kRagged", !problem.channels.is_multiple_of(problem.unit_lanes()));
  source.flag("kWholeTiles", problem.filters.is_multiple_of(s.tile_columns()));
  source.flag("kPools", problem.pools_planes);
  source.table("tile", {s.box.begin(), s.box.end()});
  source.extents("tiles", tiles);
  source.input("weights", halo_weights(setting, problem, s));
  return builder.finish(
      text("halo {}x{}x{}x{} by {} in {}x{} {}/{}", s.box[0], s.box[1], s.box[2], s.tile_columns(),
           s.chunk * problem.unit_lanes(), s.slices, s.columns, s.stage_steps,
           s.blocks_per_multiprocessor),
      source.finish(problem.geometry.samples * element_count(tiles) * filter_tiles,
                    static_cast<int>(s.threads()), s.shared_bytes),
      s.estimate_us);
}

}  // namespace

Offer offer_halo(const Setting& setting, const ConvProblem& problem) {
  if (!suits_staging(setting, problem) || problem.taps() == 1) return {};
  if (!problem.is_ordinary()) return {.declined = kNotOrdinary};
  constexpr int64_t kTallestWindow = 11;  // its taps are unrolled
  std::vector<Schedule> fitting;
  if (problem.geometry.window[1].size <= kTallestWindow) fitting = schedules(setting, problem);
  if (fitting.empty()) return {.declined = "the window is too large for a multiprocessor"};
  return offer_best(setting, problem, fitting, 5, tactic_of);
}

}  // namespace cuboid::cuda
