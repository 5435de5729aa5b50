#include "cuda/compile/tactics/conv/marching/conv_marching_schedule.hpp"

#include <array>
#include <set>

#include "cuda/compile/tactics/conv/conv_forms.hpp"

namespace cuboid::cuda {
namespace {

bool has_prologue(const ConvProblem& problem) {
  return !problem.prologue.expr.empty() && problem.groups == 1;
}

// Of the ways into shared memory, only cp.async cannot round to TF32.
bool passes_registers(const ConvProblem& problem, const MarchingSchedule& s) {
  return has_prologue(problem) || s.gathers() ||
         (s.chunk_vectors == 1 && problem.operand_type() == DType::kF32);
}

constexpr int64_t kLongestStep = 8, kLongestBox = 256;  // of the copy engine

bool can_relay(const ConvProblem& problem) {
  const Window& window = problem.geometry.window;
  return has_prologue(problem) && is_half(problem.x.type) &&
         std::max(window[1].dilation, window[2].dilation) <= kLongestStep;
}

// The ways to load a plane that are worth an estimate. Scattering a voxel's units one by one runs
// at half the speed of memory, but needs no padding to an even count.
std::set<int64_t> chunk_vector_counts(const ConvProblem& problem) {
  const Window& window = problem.geometry.window;
  const int64_t vectors = problem.vectors();
  const bool suits_copy_engine = std::max(window[1].dilation, step_along_w(window)) <= kLongestStep;
  if (problem.groups > 1) {
    std::set<int64_t> counts = {2, 4, 8};
    std::erase_if(counts,
                  [&](int64_t count) { return !suits_copy_engine || count % vectors != 0; });
    return counts;
  }
  if (has_parts_side_by_side(problem)) return {vectors / std::ssize(problem.parts)};
  if (has_prologue(problem) || vectors == 1 || !suits_copy_engine) return {1};
  int64_t chunk = 8;
  while (3 * round_up(vectors, chunk) > 4 * round_up(vectors, 2)) chunk /= 2;
  return {chunk, vectors % 2 == 0 ? chunk : 1};
}

int64_t sums_kept(const ConvProblem& problem) {
  if (!problem.statistics) return 0;
  return problem.statistics->norm ? 2 : 1;
}

// Relays take the room first, since they hide the latency of memory.
bool fit_stages(int64_t shared_bytes, MarchingSchedule& s) {
  constexpr int64_t kEnoughBytesInFlight = 64 << 10, kEnoughStages = 4, kMostStages = 8;
  constexpr int64_t kFewestStages = 2, kMostRelays = 6, kMostRelayedStages = 3;
  s.stages = kFewestStages;
  s.relays = 0;
  if (s.is_relayed()) {
    s.relays =
        std::min((shared_bytes - s.shared_bytes()) / s.relay_bytes(),
                 std::clamp<int64_t>(kEnoughBytesInFlight / s.relay_bytes(), 3, kMostRelays));
    if (s.relays < 2) return false;
  }
  if (s.shared_bytes() > shared_bytes) return false;
  s.stages =
      std::min(s.stages + ((shared_bytes - s.shared_bytes()) / s.stage_bytes()),
               s.is_relayed() ? kMostRelayedStages * s.phases
                              : std::max(kEnoughBytesInFlight / s.stage_bytes(), kEnoughStages));
  s.stages = std::min(s.stages, kMostStages);
  return true;
}

bool fit(const Setting& setting, const ConvProblem& problem, MarchingSchedule& s) {
  const Window& window = problem.geometry.window;
  s.passes_registers = passes_registers(problem, s);
  s.teams = s.passes_registers && !s.is_relayed() ? s.producers : 1;
  s.slots = March::slots(window);
  s.phases = March::phases(window);
  s.vectors = problem.vectors();
  constexpr int64_t kRegistersInFlight = 48;
  const int64_t load_registers = s.gathers() ? problem.blocks->lanes() : 4;
  s.loaded_vectors = s.gathers() ? 1 : ceil_div(problem.channels.value(), problem.source_lanes());
  s.most_loads_together =
      s.is_relayed() ? 6 : std::max<int64_t>(kRegistersInFlight / load_registers, 1);
  if (s.chunk_vectors > 1) s.vectors = round_up(s.vectors, 2);
  if (problem.groups > 1) s.groups = s.chunk_vectors / s.vectors;
  s.steps = ceil_div(window[1].size * window[2].size * s.vectors, 2);
  s.halo_h = ((s.tile_h - 1) * window[1].stride) + window[1].size;
  s.halo_w = ((s.tile_w - 1) * window[2].stride) + window[2].size;
  s.phase_w = ceil_div(s.halo_w, window[2].stride);
  s.sheets = ceil_div(s.vectors, s.chunk_vectors) * window[2].stride;
  s.sheet_units = round_up(s.halo_h * s.phase_w, 8) * s.chunk_vectors;
  // The skew spreads the 8 units that a quarter warp writes over all banks.
  if (s.chunk_vectors == 1) s.sheet_units += ceil_div(8, s.sheets) % 8;
  if (s.is_relayed() &&
      std::max(s.halo_h * window[1].dilation, s.halo_w * window[2].dilation) > kLongestBox)
    return false;
  if (s.chunk_vectors > 1 &&
      std::max(s.halo_h * window[1].dilation, s.phase_w * step_along_w(window)) > kLongestBox)
    return false;
  constexpr int64_t kMostLoads = 24;
  if (!has_wgmma(problem.operand_type(), s.columns()) || s.loads() > kMostLoads) return false;
  // With more, the bounds that the compiler keeps for each spill.
  constexpr int64_t kMostGathered = 128;
  if (s.gathers() && s.loads() * load_registers > kMostGathered) return false;

  if (!fit_stages(setting.device.shared_bytes_per_block(s.blocks_per_multiprocessor), s))
    return false;
  const auto varying =
      std::count_if(problem.output.fused.operands.begin(), problem.output.fused.operands.end(),
                    [](const View& operand) { return !is_fixed_from(operand, 0); });
  const int64_t fixed = std::ssize(problem.output.fused.operands) - varying;
  constexpr int64_t kPlaceRegisters = 4, kOtherRegisters = 32;
  constexpr int64_t kCopierRegisters = 40, kTransformerRegisters = 52, kRelayRegisters = 8;
  const int64_t varying_bytes = varying * std::max<int64_t>(size_bytes(problem.operand_type()), 2);
  const int64_t per_patch = (s.columns() / 2) + (varying_bytes * s.filters / 8) +
                            (problem.interleave ? s.filters / 4 : kPlaceRegisters);
  const int64_t consumer_needs = (s.products() * per_patch) +
                                 ((fixed + sums_kept(problem)) * s.groups * s.filters / 4) +
                                 kOtherRegisters;
  const int64_t producer_needs =
      (s.is_relayed() ? kRelayRegisters : s.loads()) + (window[2].stride > 1 ? s.loads() : 0) +
      (s.passes_registers ? kTransformerRegisters + (load_registers * s.loads_together())
                          : kCopierRegisters);
  const auto registers = split_registers(s.producers, producer_needs, s.consumers, consumer_needs,
                                         s.columns(), s.blocks_per_multiprocessor);
  if (!registers) return false;
  s.registers = *registers;
  return true;
}

double estimate_us(const Setting& setting, const ConvProblem& problem, const MarchingSchedule& s) {
  const March march = march_of(setting, problem, s);
  const int64_t filter_tiles = filter_tile_count(problem, s);
  const double per_multiprocessor =
      real(ceil_div(setting.typical(march.blocks()), setting.device.multiprocessors));
  const double planes = march.typical_planes();

  // Fitted to timings on Hopper; cycles, unless a name says otherwise.
  constexpr double kStorePlane = 60, kStoreProduct = 20, kStoreFilter = 2.5, kStoreWithSums = 3.5;
  constexpr double kLoadPlane = 30, kLoadUnit = 6, kLoadLaneWithPrologue = 5.25, kLoadWait = 900;
  constexpr double kCopyVoxel = 1.5, kCopyUnitsPerCycle = 2.5, kDenseUnit = 0.6, kScatteredUnit = 2;
  constexpr double kTensorSlack = 1.08, kIssueSlack = 1.3, kHandOver = 200, kPlaneWait = 1300;
  constexpr double kWeightBytesPerCycle = 40, kStart = 1500, kGatherLane = 8;
  constexpr double kGatherPortCycles = 0.1;
  constexpr int64_t kLineStartVoxels = 8;
  constexpr double kGroupRereadShare = 0.4, kRereadShare = 0.07, kGatherRereadVoxels = 2;

  // Cycles for one output plane of a block.
  const double own_tensor = real(s.products() * s.steps * s.phases) * wgmma_cycles(s.columns());
  const double own_store =
      kStorePlane + (real(s.products()) *
                     ((real(s.filters) * (problem.statistics ? kStoreWithSums : kStoreFilter)) +
                      (real(s.columns()) / 2) + kStoreProduct));
  const double each_load = s.gathers() ? kGatherLane * real(problem.blocks->lanes())
                           : has_prologue(problem)
                               ? kLoadLaneWithPrologue * real(problem.source_lanes())
                               : kLoadUnit;
  const double own_load =
      real(s.phases) / real(s.teams) * (kLoadPlane + (real(s.loads()) * each_load));
  const double load_wait =
      s.passes_registers && !s.is_relayed()
          ? kLoadWait * real(s.phases * ceil_div(s.loads(), s.loads_together())) / real(s.teams)
          : 0;
  const double voxels = real(s.phases * s.halo_h * s.halo_w);
  // A gatherer's loads share the port of shared memory with wgmma's.
  const double gather =
      s.gathers() ? (real(s.halo_h * (s.halo_w + kLineStartVoxels) * problem.blocks->lanes()) *
                     kGatherPortCycles) +
                        (real(s.consumers * s.products() * s.steps * (kSliceRows + s.columns())) *
                         kStepBytes / kSharedBytesPerCycle)
                  : 0;
  const double copy = s.chunk_vectors > 1
                          ? voxels * real(ceil_div(s.vectors, s.chunk_vectors)) *
                                std::max(kCopyVoxel, real(s.chunk_vectors) / kCopyUnitsPerCycle)
                          : voxels * real(s.loaded_vectors) *
                                (s.passes_registers || s.sheets == 1 ? kDenseUnit : kScatteredUnit);
  const double together = std::min(per_multiprocessor, real(s.blocks_per_multiprocessor));
  const double plane = std::max(
      {together * own_tensor * real(s.consumers) * kTensorSlack,
       together * ((own_store * real(s.consumers)) + (own_load * real(s.producers))) * kIssueSlack,
       own_tensor + (2 * own_store) + kHandOver, (own_load * 2) + load_wait,
       together * std::max(copy, gather),
       real(s.phases) * kPlaneWait / real(s.stages + s.relays - 1)});
  const double unhidden_load = s.gathers() ? kUnhiddenShare * (own_load + load_wait) : 0;
  const double cycles = (per_multiprocessor / together * planes * (plane + unhidden_load)) +
                        (real(s.fixed_bytes()) / kWeightBytesPerCycle) + kStart;
  const double rereads = problem.groups > 1 ? kGroupRereadShare / real(s.chunk_vectors)
                                            : kRereadShare * real(filter_tiles - 1);
  const double gathered_rereads = s.gathers() ? kGatherRereadVoxels / real(s.tile_w) : 0;
  return overlapped_us(setting, cycles,
                       memory_floor_us(setting, problem) * (1 + rereads + gathered_rereads));
}

}  // namespace

int64_t filter_tile_count(const ConvProblem& problem, const MarchingSchedule& s) {
  return ceil_div(problem.groups * problem.filters.value(), s.groups * s.filters);
}

March march_of(const Setting& setting, const ConvProblem& problem, const MarchingSchedule& s) {
  return {setting,
          problem.geometry,
          {s.tile_h, s.tile_w, filter_tile_count(problem, s), s.blocks_per_multiprocessor}};
}

std::vector<MarchingSchedule> marching_schedules(const Setting& setting, const ConvProblem& problem,
                                                 Feed feed) {
  if (feed == Feed::kRelayed && !can_relay(problem)) return {};
  const bool gathers = feed == Feed::kGathered;
  const int64_t filters = problem.filters.value();
  std::set<int64_t> widths;
  for (const int64_t most : {16, 32, 48, 64, 96, 128, 160, 256}) {
    const int64_t even_share = ceil_div(filters, ceil_div(filters, most));
    widths.insert(round_up(even_share, even_share > 8 ? 16 : 8));
  }
  if (problem.groups > 1) widths = {filters};
  struct Tile {
    int64_t h, w, consumers;
  };
  constexpr std::array<Tile, 12> kTiles = {{{8, 8, 1},
                                            {8, 16, 2},
                                            {16, 8, 2},
                                            {16, 16, 2},
                                            {32, 8, 2},
                                            {8, 32, 2},
                                            {16, 32, 2},
                                            {64, 8, 2},
                                            {24, 8, 3},
                                            {16, 24, 3},
                                            {16, 16, 4},
                                            {16, 32, 4}}};
  std::vector<MarchingSchedule> found;
  for (const int64_t width : widths) {
    for (const Tile& tile : kTiles) {
      std::vector<MarchingSchedule> staffings;
      for (const auto& [producers, blocks] :
           {std::pair(1, 3), std::pair(1, 2), std::pair(1, 1), std::pair(2, 1)}) {
        for (const int64_t chunk_vectors :
             gathers ? std::set<int64_t>{1} : chunk_vector_counts(problem)) {
          MarchingSchedule s{tile.h, tile.w, tile.consumers, producers,
                             width,  blocks, chunk_vectors,  feed};
          if ((chunk_vectors > 1 && producers > 1) || !fit(setting, problem, s)) continue;
          s.estimate_us = estimate_us(setting, problem, s);
          staffings.push_back(s);
        }
      }
      keep_best(staffings, has_prologue(problem) || gathers || problem.groups > 1 ? 2 : 1);
      found.insert(found.end(), staffings.begin(), staffings.end());
    }
  }
  return found;
}

}  // namespace cuboid::cuda
