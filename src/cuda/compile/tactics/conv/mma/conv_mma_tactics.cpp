#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/conv/staging.hpp"

namespace cuboid::cuda {
namespace {

struct Schedule {
  int64_t warps = 0;
  int64_t slices = 0;  // of 16 rows, per warp
  int64_t columns = 0;
  int64_t splits = 1;
  int64_t batch = 1;  // steps whose loads are in flight together
  int64_t chunk_steps = 0;
  bool is_resident = false;
  int64_t blocks_per_multiprocessor = 1;
  double estimate_us = 0;

  int64_t rows() const { return warps * slices * 16; }
  int64_t shared_bytes() const { return (is_resident ? 1 : 2) * chunk_steps * columns * 64; }
};

Dim steps_per_split(const ConvProblem& problem, int64_t splits) {
  return ceil_div(ceil_div(problem.channels, problem.unit_lanes()) * problem.taps(), 4 * splits);
}

bool has_prologue(const ConvProblem& problem) {
  return !problem.prologue.expr.empty() && is_half(problem.x.type) &&
         problem.operand_type() != DType::kF32;
}

// A prologue is repeated for every tap and tile of filters, so it pays only where those are few.
bool takes_prologue(const ConvProblem& problem) {
  return has_prologue(problem) && problem.taps() <= 3;
}

void fit(const Setting& setting, const ConvProblem& problem, Schedule& schedule) {
  const Dim steps = steps_per_split(problem, schedule.splits);
  const int64_t typical_steps = std::max<int64_t>(setting.typical(steps), 1);
  const int64_t step_loads = schedule.slices * (takes_prologue(problem) ? problem.unit_parts() : 1);
  const int64_t most_batch =
      std::max<int64_t>((schedule.slices * schedule.columns <= 32 ? 8 : 4) / step_loads, 1);
  schedule.batch = ceil_div(typical_steps, ceil_div(typical_steps, most_batch));
  const int64_t all_steps = round_up(typical_steps, schedule.batch);
  const int64_t step_bytes = schedule.columns * 64;
  schedule.is_resident =
      steps.is_constant() && all_steps * step_bytes <= setting.device.shared_bytes_per_block(2);
  constexpr int64_t kChunkBytes = 16 << 10;
  schedule.chunk_steps =
      schedule.is_resident
          ? all_steps
          : std::max<int64_t>(kChunkBytes / step_bytes / schedule.batch, 1) * schedule.batch;
  const int64_t registers = (schedule.slices * schedule.columns / 2) +
                            (8 * step_loads * schedule.batch) +
                            (problem.geometry.is_pointwise() ? 2 : 8) * schedule.slices +
                            (takes_prologue(problem) ? 56 : 40);
  schedule.blocks_per_multiprocessor = std::clamp<int64_t>(
      std::min(kSchedulers * kRegistersPerLane / (round_up(registers, 8) * schedule.warps),
               setting.device.shared_bytes / (schedule.shared_bytes() + 1024)),
      1, 32 / schedule.warps);
}

double estimate_us(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const int64_t segments =
      problem.batch || takes_prologue(problem) ? setting.typical(problem.geometry.samples) : 1;
  const int64_t rows = setting.typical(problem.rows()) / std::max<int64_t>(segments, 1);
  const int64_t filter_tiles = ceil_div(setting.typical(problem.filters), s.columns);
  const int64_t tiles =
      segments * ceil_div(rows, s.rows()) * filter_tiles * problem.groups * s.splits;
  const int64_t steps = round_up(setting.typical(steps_per_split(problem, s.splits)), s.batch);
  const double per_multiprocessor = real(ceil_div(tiles, setting.device.multiprocessors));
  const double rounds =
      real(ceil_div(tiles, setting.device.multiprocessors * s.blocks_per_multiprocessor));

  // Fitted to timings on Hopper.
  constexpr double kCacheCyclesPerLoad = 8, kCacheCyclesPerBlock = 4;
  constexpr double kInstructionsPerPlainLoad = 4, kInstructionsPerWindowLoad = 12;
  constexpr double kInstructionsPerPrologue = 48, kInstructionsPerStep = 12,
                   kInstructionsPerCycle = 3;
  constexpr double kCyclesPerStore = 3, kCyclesPerStoredRow = 6, kCyclesPerTile = 20;
  constexpr double kWeightBytesPerCycle = 30, kBatchWaitCycles = 600, kStartCycles = 800;
  constexpr double kRereadShare = 0.1, kSplitBytesPerMicrosecond = 3e6;

  // Cycles of a multiprocessor for one step of one warp, by what bounds it.
  const Rates& rates = setting.device.rates;
  const double loads = real(2 * s.slices);
  const double blocks = real(s.columns) / 8;
  const double tensor = mma_cycles(setting, problem.zero_point.has_value()) * loads * blocks;
  const double cache = (loads * kCacheCyclesPerLoad) + (blocks * kCacheCyclesPerBlock);
  const double per_load =
      (problem.geometry.is_pointwise() ? kInstructionsPerPlainLoad : kInstructionsPerWindowLoad) +
      (takes_prologue(problem) ? kInstructionsPerPrologue * real(problem.unit_parts()) : 0);
  const double issue =
      ((loads * per_load) + (blocks * (1 + loads)) + kInstructionsPerStep) / kInstructionsPerCycle;
  const double store =
      (loads * ((blocks * kCyclesPerStore) + kCyclesPerStoredRow)) + kCyclesPerTile;
  const double weights =
      real(steps * s.columns * 64) / kWeightBytesPerCycle *
      (s.is_resident ? std::min(per_multiprocessor, real(s.blocks_per_multiprocessor))
                     : per_multiprocessor);
  const double busy = per_multiprocessor * real(s.warps) *
                      ((real(steps) * std::max({tensor, cache, issue})) + store);
  const double waiting = rounds * ((real(steps / s.batch) * kBatchWaitCycles) +
                                   (real(steps) * tensor * kSchedulers) + kStartCycles);
  double us =
      std::max((std::max(busy, waiting) + weights) / rates.cycles_per_us,
               memory_floor_us(setting, problem) * (1 + (kRereadShare * real(filter_tiles - 1))));
  us += kUnhiddenShare * (busy + waiting) / rates.cycles_per_us;
  // As measured against the estimates of the staged families.
  constexpr double kPlainSlack = 1.1, kWindowSlack = 1.4;
  if (suits_staging(setting, problem))
    us *= problem.geometry.is_pointwise() ? kPlainSlack : kWindowSlack;
  if (s.splits > 1)
    us += rates.launch_us +
          (real(tiles * s.rows() * s.columns) * kBytesPerSplitSum / kSplitBytesPerMicrosecond);
  return rates.launch_us + us;
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem) {
  const int64_t filters = setting.typical(problem.filters);
  const int64_t steps = setting.typical(steps_per_split(problem, 1));
  std::vector<Schedule> found;
  for (const int64_t columns : {8, 16, 32, 48, 64, 96, 128}) {
    if (columns > 8 && columns >= 2 * filters) continue;
    for (const auto& [warps, slices] :
         {std::pair(4, 1), std::pair(8, 1), std::pair(4, 2), std::pair(8, 2), std::pair(4, 4)}) {
      if (slices * columns > 192) continue;
      std::vector<Schedule> splittings;
      for (int64_t splits = 1; splits <= 32 && (splits == 1 || steps >= 8 * splits); splits *= 2) {
        Schedule schedule{warps, slices, columns, splits};
        fit(setting, problem, schedule);
        schedule.estimate_us = estimate_us(setting, problem, schedule);
        splittings.push_back(schedule);
      }
      keep_best(splittings, 1);
      found.push_back(splittings[0]);
    }
  }
  return found;
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const int64_t lanes = problem.unit_lanes();
  ConvTacticBuilder builder(setting, problem, problem.operand_type(), lanes,
                            takes_prologue(problem));
  KernelSource source("conv/mma/conv_mma.cuh");
  builder.define_input(source);
  const Segments segments =
      define_matrices(source, setting, problem, builder, lanes, takes_prologue(problem));
  builder.define_result(source, problem.fragment_width(s.columns), s.splits);
  const Dim filter_tiles = ceil_div(problem.filters, s.columns);
  const Dim teams = segments.count * filter_tiles * problem.groups * s.splits;
  Dim workers = ceil_div(segments.rows, s.rows());
  if (s.is_resident) {
    const Dim room =
        floor_div(setting.multiprocessors() * s.blocks_per_multiprocessor, max(teams, 1));
    workers = min(workers, max(room, 1));
  }
  source.constant("kSlices", s.slices);
  source.constant("kColumns", s.columns);
  source.constant("kBatch", s.batch);
  source.constant("kChunkSteps", s.chunk_steps);
  source.constant("kStoreBatch", problem.store_batch(s.columns, 64));
  source.constant("kBlocksPerMultiprocessor", s.blocks_per_multiprocessor);
  source.flag("kResident", s.is_resident);
  source.flag("kConstantWeights", problem.constant_weights.has_value());
  source.flag("kWholeTiles", problem.filters.is_multiple_of(s.columns));
  source.extent("filter_tiles", filter_tiles);
  source.extent("workers", workers);
  source.extent("split_units", steps_per_split(problem, s.splits) * 4);
  return builder.finish(
      text("mma {}x{} {} warps{}", s.rows(), s.columns, s.warps,
           s.splits > 1 ? text(" split {}", s.splits) : ""),
      source.finish(teams * workers, static_cast<int>(32 * s.warps), s.shared_bytes()),
      s.estimate_us);
}

}  // namespace

Offer offer_mma(const Setting& setting, const ConvProblem& problem) {
  if (!setting.device.has_mma(problem.operand_type()))
    return {.declined = text("no tensor cores for {}", name_of(problem.arithmetic))};
  if (!problem.has_groups_of_whole_vectors()) return {.declined = kNotWholeVectors};
  return offer_best(setting, problem, schedules(setting, problem), 4, tactic_of);
}

}  // namespace cuboid::cuda
