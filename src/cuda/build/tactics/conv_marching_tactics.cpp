#include <array>
#include <set>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/build/tactics/conv_families.hpp"
#include "cuda/build/tactics/conv_weights.hpp"
#include "cuda/build/tactics/hopper.hpp"

namespace cuboid::cuda {
namespace {

// 8 channels of one tap within a plane, and where they start in a stage.
struct DepthUnit {
  int64_t offset_units;
  int64_t tap;
  int64_t vector;
};

// The problem's depth axis, and its plane of a tile in shared memory; see conv_marching.cuh.
struct Schedule {
  int64_t tile_h = 0;
  int64_t tile_w = 0;
  int64_t consumers = 0;
  int64_t producers = 0;
  int64_t filters = 0;  // of a block
  int64_t blocks_per_multiprocessor = 0;
  int64_t chunk_vectors = 1;  // more than one: the copy engine loads, into swizzled sheets
  bool takes_turns = false;

  int64_t teams = 1;  // of producers, which take turns
  int64_t slots = 0;
  int64_t phases = 0;
  int64_t vectors = 0;
  int64_t steps = 0;
  int64_t halo_h = 0;
  int64_t halo_w = 0;
  int64_t phase_w = 0;
  int64_t sheets = 0;
  int64_t sheet_units = 0;
  int64_t stages = 0;
  RegisterSplit registers;
  double estimate_us = 0;

  int64_t columns() const { return slots * filters; }
  int64_t patches() const { return tile_h * tile_w / 64 / consumers; }
  int64_t loads() const {
    return chunk_vectors > 1 ? 1 : ceil_div(halo_h * halo_w, 128 * producers / teams / vectors);
  }
  int64_t loads_together() const { return ceil_div(loads(), ceil_div(loads(), 12)); }
  int64_t weight_units() const { return phases * steps * 2 * columns(); }
  int64_t fixed_bytes() const {
    return (16 * weight_units()) + (4 * consumers * filters * 8) + 256;
  }
  int64_t stage_bytes() const { return 16 * sheets * sheet_units; }
};

// A window that is one voxel within the plane sees the plane as a line, which is cut into rows of
// 8 so that no tile is wasted on a ragged edge.
ConvProblem with_plane_as_rows_of_8(ConvProblem problem) {
  Geometry& geometry = problem.geometry;
  const Dim area = geometry.in[1] * geometry.in[2];
  if (is_pointwise({geometry.window[1], geometry.window[2]}) && area.is_multiple_of(8) &&
      !problem.interleave && !problem.pools_planes) {
    geometry.in[1] = geometry.out[1] = floor_div(area, 8);
    geometry.in[2] = geometry.out[2] = 8;
  }
  return problem;
}

bool has_prologue(const ConvProblem& problem) { return !problem.prologue.expr.empty(); }

int64_t step_along_w(const Window& window) { return window[2].stride * window[2].dilation; }

// The ways to load a plane that are worth an estimate. Scattering a voxel's units one by one runs
// at half the speed of memory, but needs no padding to an even count.
std::set<int64_t> chunk_vector_counts(const ConvProblem& problem) {
  const Window& window = problem.geometry.window;
  const int64_t vectors = ceil_div(problem.channels.value(), kChannelPadding);
  constexpr int64_t kLongestStep = 8;
  if (has_prologue(problem) || vectors == 1 ||
      std::max(window[1].dilation, step_along_w(window)) > kLongestStep)
    return {1};
  int64_t chunk = 8;
  while (3 * round_up(vectors, chunk) > 4 * round_up(vectors, 2)) chunk /= 2;
  return {chunk, vectors % 2 == 0 ? chunk : 1};
}

bool fit(const Setting& setting, const ConvProblem& problem, Schedule& s) {
  const Window& window = problem.geometry.window;
  s.teams = has_prologue(problem) ? s.producers : 1;
  s.slots = ceil_div(window[0].size, window[0].stride);
  s.phases = std::min(window[0].size, window[0].stride);
  s.vectors = ceil_div(problem.channels.value(), kChannelPadding);
  if (s.chunk_vectors > 1) s.vectors = round_up(s.vectors, 2);
  s.steps = ceil_div(window[1].size * window[2].size * s.vectors, 2);
  s.halo_h = ((s.tile_h - 1) * window[1].stride) + window[1].size;
  s.halo_w = ((s.tile_w - 1) * window[2].stride) + window[2].size;
  s.phase_w = ceil_div(s.halo_w, window[2].stride);
  s.sheets = ceil_div(s.vectors, s.chunk_vectors) * window[2].stride;
  s.sheet_units = round_up(s.halo_h * s.phase_w, 8) * s.chunk_vectors;
  // The skew spreads the 8 units that a quarter warp writes over all banks.
  if (s.chunk_vectors == 1) s.sheet_units += ceil_div(8, s.sheets) % 8;
  constexpr int64_t kLongestBox = 256;
  if (s.chunk_vectors > 1 &&
      std::max(s.halo_h * window[1].dilation, s.phase_w * step_along_w(window)) > kLongestBox)
    return false;
  if (s.columns() > 256 || s.loads() > 24) return false;

  const int64_t room =
      setting.device.shared_bytes_per_block(s.blocks_per_multiprocessor) - s.fixed_bytes();
  constexpr int64_t kEnoughBytesInFlight = 64 << 10;
  s.stages = std::min(room / s.stage_bytes(),
                      std::clamp<int64_t>(kEnoughBytesInFlight / s.stage_bytes(), 4, 8));
  const auto varying =
      std::count_if(problem.output.fused.operands.begin(), problem.output.fused.operands.end(),
                    [](const View& operand) { return !is_fixed_from(operand, 0); });
  const int64_t fixed = std::ssize(problem.output.fused.operands) - varying;
  const int64_t per_patch =
      (s.columns() / 2) + (varying * s.filters / 4) + (problem.interleave ? s.filters / 4 : 4);
  const int64_t consumer_needs = (s.patches() * per_patch) + (fixed * s.filters / 4) +
                                 (problem.statistics ? s.filters / 2 : 0) + 32;
  const int64_t producer_needs = (s.loads() * (window[2].stride > 1 ? 2 : 1)) +
                                 (has_prologue(problem) ? 52 + (4 * s.loads_together()) : 40);
  const auto registers = split_registers(s.producers, producer_needs, s.consumers, consumer_needs,
                                         s.columns(), s.blocks_per_multiprocessor);
  if (!registers || s.stages < 2) return false;
  s.registers = *registers;
  return true;
}

Shape tile_counts(const Geometry& geometry, const Schedule& s) {
  const std::array<int64_t, 3> tile = {1, s.tile_h, s.tile_w};
  Shape counts;
  for (int axis = 0; axis < 3; ++axis) {
    counts.push_back(ceil_div(geometry.out[axis], geometry.window[axis].dilation * tile[axis]));
  }
  return counts;
}

Dim line_length(const Geometry& geometry, const Schedule& s) {
  return element_count(tile_counts(geometry, s)) *
         element_count(geometry.each(&WindowAxis::dilation));
}

Dim worker_count(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const Dim teams = problem.geometry.samples * ceil_div(problem.filters.value(), s.filters);
  const Dim room =
      floor_div(Dim(setting.device.multiprocessors * s.blocks_per_multiprocessor), teams);
  return max(min(room, line_length(problem.geometry, s)), 1);
}

double estimate_us(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t workers = setting.typical(worker_count(setting, problem, s));
  const int64_t filter_tiles = ceil_div(problem.filters.value(), s.filters);
  const int64_t blocks = workers * filter_tiles * setting.typical(problem.geometry.samples);
  const double per_multiprocessor = real(ceil_div(blocks, setting.device.multiprocessors));
  const double share = real(ceil_div(setting.typical(line_length(problem.geometry, s)), workers));
  const double depth = real(setting.typical(tile_counts(problem.geometry, s)[0]));
  const double padding =
      real(setting.typical(problem.geometry.window[0].pad_before)) * 2 / real(s.phases);
  const double planes =
      share + real(s.slots - 1) + (share / depth * std::max(real(s.slots - 1) - padding, 0.0));

  // Cycles for one output plane of a block.
  const double own_tensor = real(s.patches() * s.steps * s.phases) * wgmma_cycles(s.columns());
  const double own_store =
      60 + (real(s.patches()) *
            ((real(s.filters) * (problem.statistics ? 3.5 : 2.5)) + (real(s.columns()) / 2) + 20));
  const double own_load =
      real(s.phases) / real(s.teams) * (30 + (real(s.loads()) * (has_prologue(problem) ? 42 : 6)));
  const double load_wait =
      has_prologue(problem)
          ? 900 * real(s.phases * ceil_div(s.loads(), s.loads_together())) / real(s.teams)
          : 0;
  const double voxels = real(s.phases * s.halo_h * s.halo_w);
  const double copy = s.chunk_vectors > 1 ? voxels * real(ceil_div(s.vectors, s.chunk_vectors)) *
                                                std::max(1.5, real(s.chunk_vectors) / 2.5)
                                          : voxels * real(s.vectors) *
                                                (has_prologue(problem) || s.sheets == 1 ? 0.6 : 2);
  const double together = std::min(per_multiprocessor, real(s.blocks_per_multiprocessor));
  const double plane =
      std::max({together * own_tensor * real(s.consumers) * 1.08,
                together * ((own_store * real(s.consumers)) + (own_load * real(s.producers))) * 1.3,
                own_tensor + (2 * own_store) + 200, (own_load * 2) + load_wait, together * copy,
                real(s.phases) * 1300 / real(s.stages - 1)});
  const double cycles =
      (per_multiprocessor / together * planes * plane) + (real(16 * s.weight_units()) / 40) + 1500;
  const double floor = memory_floor_us(setting, problem) * (1 + (0.15 * real(filter_tiles - 1)));
  return kLaunchMicroseconds + std::max(cycles / kCyclesPerMicrosecond, floor) +
         (0.1 * std::min(cycles / kCyclesPerMicrosecond, floor));
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem) {
  const int64_t filters = problem.filters.value();
  std::set<int64_t> widths;
  for (const int64_t most : {16, 32, 48, 64, 96, 128, 160, 256}) {
    const int64_t even_share = ceil_div(filters, ceil_div(filters, most));
    widths.insert(round_up(even_share, even_share > 8 ? 16 : 8));
  }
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
  std::vector<Schedule> found;
  for (const int64_t width : widths) {
    for (const Tile& tile : kTiles) {
      std::vector<Schedule> staffings;
      for (const auto& [producers, blocks] :
           {std::pair(1, 3), std::pair(1, 2), std::pair(1, 1), std::pair(2, 1)}) {
        for (const int64_t chunk_vectors : chunk_vector_counts(problem)) {
          Schedule s{tile.h, tile.w, tile.consumers, producers,
                     width,  blocks, chunk_vectors,  tile.consumers > 1};
          if ((chunk_vectors > 1 && producers > 1) || !fit(setting, problem, s)) continue;
          s.estimate_us = estimate_us(setting, problem, s);
          staffings.push_back(s);
        }
      }
      keep_best(staffings, has_prologue(problem) ? 2 : 1);
      found.insert(found.end(), staffings.begin(), staffings.end());
    }
  }
  return found;
}

// By rising offset, since the second half of a step must not lie before the first.
std::vector<DepthUnit> depth_units(const Window& window, const Schedule& s) {
  std::vector<DepthUnit> units;
  for (int64_t vector = 0; vector < s.vectors; ++vector) {
    for (int64_t tap = 0; tap < window[1].size * window[2].size; ++tap) {
      const int64_t w = tap % window[2].size;
      const int64_t sheet = (vector / s.chunk_vectors * window[2].stride) + (w % window[2].stride);
      const int64_t voxel = (tap / window[2].size * s.phase_w) + (w / window[2].stride);
      units.push_back(
          {(sheet * s.sheet_units) + (voxel * s.chunk_vectors) + (vector % s.chunk_vectors), tap,
           vector});
    }
  }
  std::sort(units.begin(), units.end(),
            [](const DepthUnit& a, const DepthUnit& b) { return a.offset_units < b.offset_units; });
  return units;
}

// [tile of filters][phase][depth unit][slot][column]
View marching_weights(const Setting& setting, const ConvProblem& problem, const Schedule& s,
                      const std::vector<DepthUnit>& units) {
  const Window& window = problem.geometry.window;
  const int64_t count = ceil_div(problem.filters.value(), s.filters) * s.weight_units();
  return packed_weights(
      setting, problem, text("marching {} {}", s.filters, s.chunk_vectors), count, [=](int64_t i) {
        const int64_t unit = i / s.columns() % (2 * s.steps);
        const int64_t phase = i / s.columns() / (2 * s.steps) % s.phases;
        const int64_t tap_d =
            ((s.slots - 1 - (i / s.filters % s.slots)) * window[0].stride) + phase;
        if (unit >= std::ssize(units) || tap_d >= window[0].size) return WeightUnit{};
        return WeightUnit{
            (i / s.weight_units() * s.filters) + filter_of_column(i % s.filters, s.filters),
            (tap_d * window[1].size * window[2].size) + units[unit].tap, units[unit].vector};
      });
}

void define_depth_units(KernelSource& source, const std::vector<DepthUnit>& units) {
  std::vector<int64_t> first;
  std::vector<int64_t> second;
  for (size_t i = 0; i < units.size(); i += 2) {
    first.push_back(units[i].offset_units);
    // An odd unit out meets itself again, under zero weights.
    second.push_back(i + 1 < units.size() ? units[i + 1].offset_units - first.back() : 0);
  }
  source.table("first_unit", first);
  source.table("second_unit", second);
}

void define_plane_map(KernelSource& source, const Geometry& geometry, const View& x,
                      const Schedule& s) {
  if (s.chunk_vectors == 1)
    return source.member("DEVICE const TensorMap* x_map() const { return nullptr; }");
  const Extents steps = {step_along_w(geometry.window), geometry.window[1].dilation, 1, 1};
  const std::vector<int> box = {static_cast<int>(8 * s.chunk_vectors),
                                static_cast<int>(s.phase_w * steps[0]),
                                static_cast<int>(s.halo_h * steps[1]), 1, 1};
  source.tensor_map(
      "x_map",
      channels_last_map(x, {geometry.in[2], geometry.in[1], geometry.in[0], geometry.samples},
                        steps, box),
      x);
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const Geometry& geometry = problem.geometry;
  const Dim workers = worker_count(setting, problem, s);
  const int64_t filter_tiles = ceil_div(problem.filters.value(), s.filters);
  const std::vector<DepthUnit> units = depth_units(geometry.window, s);
  ConvTacticBuilder builder(setting, problem, problem.operand_type(), kChannelPadding, true);
  KernelSource source("conv_marching.cuh");
  builder.define_input(source);
  builder.define_result(source, fragment_width(s.filters));
  builder.define_statistics(source, workers);
  define_wgmma(source, problem.operand_type(), s.columns(), s.stages, s.registers,
               s.blocks_per_multiprocessor);
  define_depth_units(source, units);
  for (const auto& [name, value] : {std::pair("kTileH", s.tile_h),
                                    {"kTileW", s.tile_w},
                                    {"kConsumers", s.consumers},
                                    {"kBlockFilters", s.filters},
                                    {"kSlots", s.slots},
                                    {"kPhases", s.phases},
                                    {"kVectors", s.vectors},
                                    {"kSteps", s.steps},
                                    {"kLoadsTogether", s.loads_together()},
                                    {"kHaloH", s.halo_h},
                                    {"kHaloW", s.halo_w},
                                    {"kPhaseW", s.phase_w},
                                    {"kChunkVectors", s.chunk_vectors},
                                    {"kSheetUnits", s.sheet_units},
                                    {"kFilterTiles", filter_tiles},
                                    {"kChannels", problem.channels.value()},
                                    {"kFilters", problem.filters.value()}}) {
    source.constant(name, value);
  }
  source.flag("kRagged", !problem.channels.is_multiple_of(kChannelPadding));
  source.flag("kWholeTiles", problem.filters.is_multiple_of(s.filters));
  source.flag("kTakesTurns", s.takes_turns);
  source.flag("kPools", problem.pools_planes);
  // Of a tensor that is too large to have stayed in the L2 cache.
  source.flag("kPrefetches", setting.memory_us(problem.x) > 8);
  define_plane_map(source, geometry, builder.x(), s);
  source.extents("tiles", tile_counts(geometry, s));
  source.extent("workers", workers);
  source.size("line", line_length(geometry, s));
  source.needs_int32(geometry.in[1] * geometry.in[2] * *row_pitch(builder.x()));
  source.input("weights", marching_weights(setting, problem, s, units));
  const Kernel kernel = source.finish(geometry.samples * workers * filter_tiles,
                                      static_cast<int>(128 * (s.consumers + s.producers)),
                                      s.fixed_bytes() + (s.stages * s.stage_bytes()));
  return builder.finish(text("marching{} {}x{}x{} {}+{}/{}{}", s.chunk_vectors > 1 ? " TMA" : "",
                             s.tile_h, s.tile_w, s.filters, s.consumers, s.producers,
                             s.blocks_per_multiprocessor, s.takes_turns ? " in turn" : ""),
                        kernel, s.estimate_us);
}

}  // namespace

void offer_marching(const Setting& setting, const ConvProblem& given, Tactics& tactics) {
  const ConvProblem problem = with_plane_as_rows_of_8(given);
  const Window& window = problem.geometry.window;
  if (std::any_of(window.begin(), window.end(),
                  [](const WindowAxis& axis) { return axis.stride > 1 && axis.dilation > 1; })) {
    tactics.declined.emplace_back("marching takes a stride or a dilation on an axis, not both");
    return;
  }
  constexpr int64_t kMostChannels = 256;
  std::vector<Schedule> best;
  if (problem.channels.value() <= kMostChannels) best = schedules(setting, problem);
  if (best.empty())
    tactics.declined.emplace_back("marching needs weights and two planes in shared memory");
  keep_best(best, 6);
  for (const Schedule& schedule : best)
    tactics.offered.push_back(tactic_of(setting, problem, schedule));
}

}  // namespace cuboid::cuda
