#include "cuda/compile/tactics/conv/staging.hpp"

#include <cmath>

#include "base/checked.hpp"
#include "cuda/compile/tactics/conv/hopper.hpp"

namespace cuboid::cuda {

int64_t WarpTiles::blocks_by_registers(int64_t registers) const {
  constexpr int64_t kMostRegisters = 255, kMostWarps = 32;
  if (registers > kMostRegisters) return 0;
  return std::min(kSchedulers * (kRegistersPerLane / round_up(registers, 8)), kMostWarps) / warps;
}

double mma_cycles(const Setting& setting, bool is_of_integers) {
  constexpr double kMostForIntegers = 4;  // a GeForce halves its rate only where it sums in FP32
  const double cycles = setting.device.rates.mma_cycles;
  return is_of_integers ? std::min(cycles, kMostForIntegers) : cycles;
}

double estimate_us(const Setting& setting, const WarpTiles& tiles, int64_t blocks,
                   const BlockWork& work, double memory_us) {
  // Shared memory moves 128 bytes a cycle.
  constexpr double kCyclesPerMatrixLoad = 4, kCyclesPerCopiedUnit = 0.125;
  // Fitted to timings on Hopper.
  constexpr double kTensorSlack = 1.13, kSlotsPerOtherInstruction = 2.5, kBlendPower = 3;
  constexpr double kLoadWaitCycles = 780, kBarrierCycles = 12, kUnhiddenMemoryShare = 0.3;

  // Cycles of a multiprocessor for one block: a little more than its busiest part needs.
  const Rates& rates = setting.device.rates;
  const double tensor =
      real(work.products) * mma_cycles(setting, work.is_of_integers) * kTensorSlack;
  const double shared = (real(work.matrix_loads) * kCyclesPerMatrixLoad) +
                        (real(work.copied_units) * kCyclesPerCopiedUnit);
  const double cache = real(work.copied_units) * 16 / rates.l2_bytes_per_cycle;
  const double issue = (real(work.products + work.matrix_loads) +
                        (real(work.other_instructions) * kSlotsPerOtherInstruction)) /
                       kSchedulers;
  double blend = 0;
  for (const double part : {tensor, shared, cache, issue}) blend += std::pow(part, kBlendPower);
  const double busy = std::pow(blend, 1 / kBlendPower);
  // The other blocks of a multiprocessor fill a part of each one's waits.
  const double idle =
      (real(work.load_waits) * kLoadWaitCycles) + (real(work.barriers) * kBarrierCycles);
  const int64_t per_multiprocessor =
      std::max<int64_t>(ceil_div(blocks, setting.device.multiprocessors), 1);
  const int64_t together = std::min(per_multiprocessor, tiles.blocks_per_multiprocessor);
  const double unfilled = idle * idle / (idle + (real(together - 1) * busy));
  const double cycles =
      (real(per_multiprocessor) * busy) + (real(ceil_div(per_multiprocessor, together)) * unfilled);
  return overlapped_us(setting, cycles, memory_us, kUnhiddenMemoryShare);
}

bool suits_staging(const Setting& setting, const ConvProblem& problem) {
  return setting.device.has_mma(problem.operand_type()) &&
         !(suits_wgmma(setting, problem) && problem.is_ordinary());
}

void define_warp_tiles(KernelSource& source, const WarpTiles& tiles, bool is_async) {
  source.constant("kSlices", tiles.slices);
  source.constant("kColumns", tiles.columns);
  source.constant("kWarpsAcross", tiles.across);
  source.constant("kStages", tiles.stages);
  source.constant("kBlocksPerMultiprocessor", tiles.blocks_per_multiprocessor);
  source.flag("kAsync", is_async);
}

}  // namespace cuboid::cuda
