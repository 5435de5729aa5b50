#include <cmath>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/attention/attention_problem.hpp"

namespace cuboid::cuda {
namespace {

struct Schedule {
  int64_t warps = 0;
  int64_t slices = 0;
  int64_t keys = 0;
  int64_t chunk = 0;
  int64_t stages = 0;
  int64_t blocks_per_multiprocessor = 0;
  double estimate_us = 0;

  int64_t tile_queries() const { return warps * slices * 16; }
  int64_t shared_bytes(const AttentionSize& size) const {
    const int64_t depth_pitch = (2 * size.steps()) + 1;
    const int64_t value_pitch = (chunk / size.unit_lanes) + 1;
    return 16 * ((tile_queries() * depth_pitch) + (stages * keys * (depth_pitch + value_pitch)));
  }
};

bool fit(const DeviceSpec& device, const AttentionSize& size, Schedule& s) {
  constexpr int64_t kOtherRegisters = 40, kRegistersPerSlice = 16, kMostRegisters = 240;
  constexpr int64_t kRegistersPerScheduler = 512, kSchedulers = 4, kMostWarps = 24;
  const int64_t registers =
      (s.slices * (size.slice_registers(s.keys, s.chunk) + kRegistersPerSlice)) + kOtherRegisters;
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
double estimate_us(const Setting& setting, const AttentionSize& size, const Schedule& s) {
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
  const double softmax = real(s.tile_queries()) / kLanesPerCycle *
                         ((real(s.keys) * ((size.has_softmax ? kInstructionsPerScore : 1) +
                                           real(size.score_instructions))) +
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
std::vector<Schedule> schedules(const Setting& setting, const AttentionSize& size) {
  constexpr int64_t kWidestChunk = 192, kMostWarps = 8;
  constexpr size_t kMostSchedules = 4;
  const int64_t fewest_chunks = ceil_div(size.channels, kWidestChunk);
  std::vector<Schedule> found;
  for (int64_t chunks = fewest_chunks; chunks < 2 * fewest_chunks + (fewest_chunks > 1 ? 1 : 0);
       ++chunks) {
    for (const auto& [slices, keys] : {std::pair(1, 32), {1, 64}, {2, 32}, {2, 64}}) {
      std::optional<Schedule> best;
      for (int64_t warps = 2; warps <= kMostWarps; ++warps) {
        for (const int64_t stages : {2, 1}) {
          Schedule s{warps, slices, keys, round_up(ceil_div(size.channels, chunks), 16), stages};
          if (!fit(setting.device, size, s)) continue;
          s.estimate_us = estimate_us(setting, size, s);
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

Tactic tactic_of(const AttentionProblem& problem, const AttentionOperands& operands,
                 const Schedule& s) {
  const AttentionSize& size = operands.size;
  const Shape batch = problem.batch();
  const Dim query_tiles = ceil_div(problem.queries(), s.tile_queries());
  int64_t width = size.unit_lanes;
  while (s.chunk % (8 * width) != 0) width /= 2;

  KernelSource source("attention/attention_mma.cuh");
  define_softmax(source, problem, operands, s.keys, s.chunk);
  source.constant("kSlices", s.slices);
  source.constant("kStages", s.stages);
  source.constant("kWidth", width);
  source.constant("kBlocksPerMultiprocessor", s.blocks_per_multiprocessor);
  source.extent("query_tiles", query_tiles);
  define_pointers(source, problem, operands.views);
  define_output(source, problem.output, width);

  Kernels kernels = operands.copies;
  kernels.push_back(
      source.finish(element_count(batch) * query_tiles * ceil_div(size.channels, s.chunk),
                    static_cast<int>(32 * s.warps), s.shared_bytes(size)));
  const std::string_view family = problem.has_softmax ? "running softmax" : "mma perceptron";
  return {text("{} {}x{}x{} {} warps {}/{}", family, s.tile_queries(), s.keys, s.chunk, s.warps,
               s.stages, s.blocks_per_multiprocessor),
          std::move(kernels), s.estimate_us + operands.copies_us, family};
}

}  // namespace

Tactics attention_mma_tactics(const Setting& setting, const AttentionProblem& problem,
                              const AttentionOperands& operands) {
  Tactics tactics;
  for (const Schedule& s : schedules(setting, operands.size))
    tactics.offered.push_back(tactic_of(problem, operands, s));
  if (tactics.offered.empty())
    tactics.declined = {"not running softmax: a tile of such heads does not fit shared memory"};
  return tactics;
}

}  // namespace cuboid::cuda
