#include <array>
#include <set>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/conv/staging.hpp"

namespace cuboid::cuda {
namespace {

struct Schedule : WarpTiles {
  int64_t stage_units = 0;  // of the depth
  int64_t splits = 1;

  int64_t slot_units() const { return (tile_rows() + tile_columns()) * stage_units; }
};

// The problem at the size to choose for.
struct Size {
  int64_t segments;
  int64_t rows;  // of each
  int64_t filters;
  int64_t units;
  double memory_us;

  int64_t tiles(const Schedule& s) const {
    return segments * ceil_div(rows, s.tile_rows()) * ceil_div(filters, s.tile_columns());
  }
  int64_t stages(const Schedule& s) const { return ceil_div(units, s.stage_units * s.splits); }
};

Dim depth_units(const ConvProblem& problem) {
  return ceil_div(problem.channels, problem.unit_lanes()) * problem.taps();
}

bool fit(const Setting& setting, const Size& size, Schedule& s) {
  constexpr int64_t kOtherRegisters = 26, kRegistersPerLine = 3, kMostStages = 4;
  const bool is_async = setting.device.features.async_copies;
  const int64_t loads = ceil_div(s.slot_units(), s.threads());
  const int64_t fragments = 2 * ((4 * s.slices) + (s.columns / 4));
  const int64_t registers =
      s.sums() + fragments + (loads * (kRegistersPerLine + (is_async ? 0 : 2))) + kOtherRegisters;
  const int64_t most_stages = is_async ? std::clamp<int64_t>(size.stages(s), 2, kMostStages) : 2;
  const int64_t fewest_stages = std::min<int64_t>(most_stages, s.stage_units == 8 ? 2 : 3);
  const int64_t wanted = ceil_div(size.tiles(s) * s.splits, setting.device.multiprocessors);
  for (int64_t blocks = std::min(s.blocks_by_registers(registers), std::max<int64_t>(wanted, 1));
       blocks > 0; --blocks) {
    s.blocks_per_multiprocessor = blocks;
    s.stages = std::min(setting.device.shared_bytes_per_block(blocks) / (16 * s.slot_units()),
                        most_stages);
    if (s.stages >= fewest_stages) return true;
  }
  return false;
}

double estimate_us(const Setting& setting, const ConvProblem& problem, const Size& size,
                   const Schedule& s) {
  constexpr int64_t kInstructionsPerStage = 30, kInstructionsPerLoad = 5, kInstructionsPerLine = 40;
  constexpr int64_t kInstructionsPerSum = 4;
  constexpr double kSplitBytesPerMicrosecond = 5e6;
  const int64_t stages = size.stages(s);
  const int64_t steps = s.warps * stages * s.stage_units / 2;
  const int64_t loads = ceil_div(s.slot_units(), s.threads());
  const BlockWork work = {
      .is_of_integers = problem.zero_point.has_value(),
      .products = steps * s.slices * s.columns / 8,
      .matrix_loads = steps * (s.slices + ceil_div(s.columns, 16)),
      .copied_units = stages * s.slot_units(),
      .other_instructions =
          s.warps *
          (((stages + s.stages) * (kInstructionsPerStage + (loads * kInstructionsPerLoad))) +
           (loads * kInstructionsPerLine) + (s.sums() * kInstructionsPerSum)),
      .barriers = stages,
      .load_waits = 1 + std::ssize(problem.output.fused.operands)};
  const int64_t blocks = size.tiles(s) * s.splits;
  const double us = estimate_us(setting, s, blocks, work, size.memory_us);
  if (s.splits == 1) return us;
  return us + setting.device.rates.launch_us +
         (real(blocks * s.tile_rows() * s.tile_columns()) * kBytesPerSplitSum /
          kSplitBytesPerMicrosecond);
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem) {
  const int64_t matrices =
      problem.batch ? std::max<int64_t>(setting.typical(problem.geometry.samples), 1) : 1;
  const Size size{matrices * problem.groups, setting.typical(problem.rows()) / matrices,
                  setting.typical(problem.filters), setting.typical(depth_units(problem)),
                  memory_floor_us(setting, problem)};
  // Warps, those across, and the slices and columns of each.
  constexpr std::array<WarpTiles, 17> kTiles = {{{4, 2, 4, 64},
                                                 {8, 2, 4, 64},
                                                 {8, 4, 4, 64},
                                                 {4, 1, 4, 64},
                                                 {4, 2, 4, 48},
                                                 {4, 1, 4, 48},
                                                 {4, 1, 2, 80},
                                                 {4, 2, 4, 32},
                                                 {4, 1, 4, 32},
                                                 {8, 4, 4, 32},
                                                 {4, 2, 2, 64},
                                                 {4, 2, 2, 48},
                                                 {4, 2, 2, 32},
                                                 {4, 1, 2, 32},
                                                 {4, 1, 2, 16},
                                                 {4, 2, 1, 32},
                                                 {4, 2, 1, 16}}};
  constexpr int64_t kFewestSplitUnits = 16, kMostSplits = 32;
  std::vector<Schedule> found;
  for (const WarpTiles& tiles : kTiles) {
    std::vector<Schedule> alike;
    for (const int64_t stage_units : {4, 8}) {
      Schedule s{tiles, stage_units};
      // Split so as to fill the multiprocessors once, twice or three times.
      std::set<int64_t> counts = {1};
      for (const int64_t blocks : {1, 2, 3}) {
        const int64_t filling =
            blocks * setting.device.multiprocessors / std::max<int64_t>(size.tiles(s), 1);
        counts.insert(
            std::clamp<int64_t>(std::min(filling, size.units / kFewestSplitUnits), 1, kMostSplits));
      }
      for (const int64_t splits : counts) {
        s.splits = splits;
        if (!fit(setting, size, s)) continue;
        s.estimate_us = estimate_us(setting, problem, size, s);
        alike.push_back(s);
      }
    }
    keep_best(alike, 1);
    found.insert(found.end(), alike.begin(), alike.end());
  }
  return found;
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  ConvTacticBuilder builder(setting, problem, problem.operand_type(), problem.unit_lanes(), false);
  KernelSource source("conv/staged/conv_staged.cuh");
  builder.define_input(source);
  const Segments segments =
      define_matrices(source, setting, problem, builder, problem.unit_lanes(), false);
  builder.define_result(source, problem.fragment_width(s.columns), s.splits);
  define_warp_tiles(source, s, setting.device.features.async_copies);
  const Dim row_tiles = ceil_div(segments.rows, s.tile_rows());
  const Dim filter_tiles = ceil_div(problem.filters, s.tile_columns());
  source.constant("kStageUnits", s.stage_units);
  source.constant("kStoreBatch", problem.store_batch(s.columns, 64));
  source.flag("kConstantWeights", problem.constant_weights.has_value());
  source.flag("kWholeTiles", problem.filters.is_multiple_of(s.tile_columns()));
  source.extent("row_tiles", row_tiles);
  source.extent("filter_tiles", filter_tiles);
  source.extent("split_stages", ceil_div(depth_units(problem), s.stage_units * s.splits));
  return builder.finish(
      text("staged {}x{}x{} {} warps {}/{}{}", s.tile_rows(), s.tile_columns(),
           s.stage_units * problem.unit_lanes(), s.warps, s.stages, s.blocks_per_multiprocessor,
           s.splits > 1 ? text(" split {}", s.splits) : ""),
      source.finish(segments.count * row_tiles * filter_tiles * problem.groups * s.splits,
                    static_cast<int>(s.threads()), s.stages * s.slot_units() * 16),
      s.estimate_us);
}

}  // namespace

Offer offer_staged(const Setting& setting, const ConvProblem& problem) {
  if (!suits_staging(setting, problem)) return {};
  if (!problem.has_groups_of_whole_vectors()) return {.declined = kNotWholeVectors};
  if (problem.filters.upper_bound().value_or(INT64_MAX) <= 8)
    return {.declined = "it takes more than 8 filters"};
  int64_t positions = 0;
  for (int axis = 0; axis < problem.geometry.rank(); ++axis)
    positions += problem.geometry.overhangs(axis) ? problem.geometry.window[axis].size : 0;
  if (problem.is_transposed || positions > 32)
    return {.declined = "it takes plain windows, whose padded sides add up to 32 at most"};
  return offer_best(setting, problem, schedules(setting, problem), 5, tactic_of);
}

}  // namespace cuboid::cuda
