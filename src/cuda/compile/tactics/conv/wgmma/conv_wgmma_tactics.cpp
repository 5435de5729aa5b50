#include <set>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"
#include "cuda/compile/tactics/conv/hopper.hpp"
#include "cuda/compile/tactics/conv/winograd/winograd.hpp"
#include "cuda/compile/tactics/move/movement.hpp"
#include "cuda/compile/tactics/reduce/row_norm.hpp"

namespace cuboid::cuda {
namespace {

struct Schedule {
  int64_t consumers = 0;
  int64_t slices = 0;  // of 64 rows, per consumer
  int64_t columns = 0;
  int64_t blocks_per_multiprocessor = 0;
  int64_t chunk = 0;        // vectors in a stage
  int64_t shared_taps = 1;  // along W, which a stage serves from one set of rows
  int64_t halo = 0;         // the further rows that they need
  int64_t stages = 0;
  int64_t splits = 1;
  bool by_planes = false;
  int64_t sets = 1;          // of sums: two for pairs of outputs
  bool is_balanced = false;  // blocks share the last tiles out by stages
  bool keeps_statistics = false;
  int64_t line_multiple = 1;
  RegisterSplit registers;
  double estimate_us = 0;

  int64_t rows() const { return kSliceRows * consumers * slices; }
  int64_t sums() const { return sets * slices * columns / 2; }
  int64_t stage_bytes() const {
    return (round_up(rows() + halo, 8) + (shared_taps * columns)) * chunk * 16;
  }
};

constexpr int64_t kBarrierBytes = 256;

// The corners of the box that the copy engine's window positions run through.
Dim lower_corner(const Geometry& geometry, int axis) { return -geometry.window[axis].pad_before; }
Dim upper_corner(const Geometry& geometry, int axis) {
  const WindowAxis& along = geometry.window[axis];
  return along.pad_after - (along.span() - 1);
}

bool is_corner(const Dim& corner) {
  return corner.lower_bound().value_or(-17) >= -16 && corner.upper_bound().value_or(16) <= 15;
}

// The positions that rows count through along W. Where taps share rows, the padding behind one
// line also serves before the next.
Dim line_of(const Geometry& geometry, const Schedule& s) {
  const WindowAxis& along = geometry.window[2];
  const Dim line =
      geometry.out[2] + s.halo - max(min(min(along.pad_before, along.pad_after), s.halo), 0);
  return s.halo == 0 ? line : ceil_div(line, s.line_multiple) * s.line_multiple;
}
Dim line_corner(const Geometry& geometry, const Schedule& s) {
  return upper_corner(geometry, 2) + line_of(geometry, s) - geometry.out[2];
}
Dim counted_rows(const Geometry& geometry, const Schedule& s) {
  return geometry.samples * geometry.out[0] * geometry.out[1] * line_of(geometry, s);
}

// The shortcut's rows count through the same positions.
Dim shortcut_corner(const ConvProblem& problem, const Schedule& s, int axis) {
  const Geometry& own = problem.shortcut->geometry;
  if (axis < 2) return 0;
  return (line_of(problem.geometry, s) - own.out[2]) * own.window[2].stride;
}

Dim row_tiles(const Geometry& geometry, const Schedule& s) {
  if (!s.by_planes) return ceil_div(counted_rows(geometry, s), s.rows());
  return geometry.samples * geometry.out[0] *
         ceil_div(geometry.out[1] * line_of(geometry, s), s.rows());
}

// Whether each output plane has a tap on an input plane, and all such taps follow each other.
bool can_go_by_planes(const Geometry& geometry) {
  const WindowAxis& along = geometry.window[0];
  const auto is_short = [&](const Dim& pad) {
    return pad.is_constant() && pad.value() >= 0 && pad.value() < along.size;
  };
  return along.size > 1 && along.dilation == 1 && is_short(along.pad_before) &&
         is_short(along.pad_after) && geometry.in[0].lower_bound() >= 1;
}

// Of the taps along the depth, those that fall on the input.
double real_share(const Setting& setting, const Geometry& geometry) {
  const WindowAxis& along = geometry.window[0];
  const int64_t planes = setting.typical(geometry.out[0]);
  int64_t taps = 0;
  for (int64_t d = 0; d < planes; ++d) {
    const int64_t first = (d * along.stride) - along.pad_before.value();
    taps +=
        std::min(first + along.size, setting.typical(geometry.in[0])) - std::max<int64_t>(first, 0);
  }
  return real(taps) / real(std::max<int64_t>(planes * along.size, 1));
}

const char* why_not(const ConvProblem& problem) {
  const Geometry& geometry = problem.geometry;
  if (!problem.is_ordinary()) return kNotOrdinary;
  const bool is_thin = problem.zero_point ? problem.vectors() < 2
                                          : problem.channels.value() < 2 * problem.unit_lanes();
  // Saving a shortcut's pass makes up for that, if each voxel is read once.
  if (is_thin && !(problem.shortcut && problem.taps() == 1))
    return "TMA starves below 32 bytes a voxel";
  for (int axis = 0; axis < 3; ++axis) {
    if (!is_corner(lower_corner(geometry, axis)) || !is_corner(upper_corner(geometry, axis)))
      return "TMA's im2col corners must lie within -16 and 15";
    if (geometry.window[axis].span() > 31 || geometry.window[axis].stride > 8)
      return "TMA takes windows up to 31 wide and strides up to 8";
  }
  return nullptr;
}

int64_t point_count(const ConvProblem& problem) { return problem.pairs ? kWinogradPoints : 1; }

int64_t shortcut_stages(const ConvProblem& problem, const Schedule& s) {
  return problem.shortcut ? ceil_div(problem.shortcut->vectors(), s.chunk) : 0;
}

// Of one point.
int64_t stage_count(const ConvProblem& problem, const Schedule& s) {
  return (problem.taps() / s.shared_taps * ceil_div(problem.vectors(), s.chunk)) +
         shortcut_stages(problem, s);
}

// The builder adds this to a tactic's estimate, but schedules must be ranked with it.
double statistics_pass_us(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  if (!problem.statistics || s.keeps_statistics) return 0;
  return (setting.device.rates.launch_us / 2) + setting.memory_us(problem.output.target);
}

int64_t tile_count(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  return setting.typical(row_tiles(problem.geometry, s)) *
         ceil_div(problem.filters.value(), s.columns) * s.splits;
}

double estimate_us(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const int64_t tiles = tile_count(setting, problem, s);
  const int64_t per_multiprocessor = ceil_div(tiles, setting.device.multiprocessors);
  const int64_t together = std::min(per_multiprocessor, s.blocks_per_multiprocessor);
  const double stages = real(ceil_div(stage_count(problem, s), s.splits) * point_count(problem)) *
                        (s.by_planes ? real_share(setting, problem.geometry) : 1);
  const double steps =
      real(ceil_div(problem.vectors(), 2)) / real(ceil_div(problem.vectors(), s.chunk));
  const double products = steps * real(s.shared_taps * s.consumers * s.slices);
  const double bytes = real(s.rows() + (s.shared_taps * s.columns)) * steps * kStepBytes;
  const double busy = std::min(real(tiles) / real(setting.device.multiprocessors), 1.0);

  // Fitted to timings on Hopper.
  constexpr double kTensorSlack = 1.05, kSharedWriteShare = 0.7;
  constexpr double kCopyBytesPerCycle = 62, kCrowdedCopyBytesPerCycle = 42, kCopyCyclesPerRow = 1.5;
  constexpr double kCopyWaitCycles = 900, kLoneConsumerCycles = 20, kStoreStartCycles = 500;
  constexpr double kCyclesPerSum = 8, kCyclesPerSumWithResidual = 12, kUnhiddenStoreShare = 0.3;
  constexpr double kSplitBytesPerMicrosecond = 2.7e6, kCyclesPerNormedSum = 16;

  // Cycles of a multiprocessor for one stage, by what bounds it.
  const double tensor = products * wgmma_cycles(s.columns) * kTensorSlack;
  const double shared =
      ((products * real(kSliceRows + s.columns) * kStepBytes) + (kSharedWriteShare * bytes)) /
      kSharedBytesPerCycle;
  const double copy =
      std::max({bytes / kCopyBytesPerCycle, bytes * busy / kCrowdedCopyBytesPerCycle,
                real(s.rows()) * kCopyCyclesPerRow});
  const double latency = kCopyWaitCycles / real((s.stages - 1) * together);
  const double main = stages * (std::max({tensor, shared, copy, latency}) +
                                (s.consumers * together == 1 ? kLoneConsumerCycles : 0));
  const double store =
      kStoreStartCycles +
      (real(s.sums() * s.consumers) *
       ((problem.output.fused.operands.size() > 1 ? kCyclesPerSumWithResidual : kCyclesPerSum) +
        (problem.normed ? kCyclesPerNormedSum : 0)));
  double cycles =
      std::max(real(per_multiprocessor) * (main + (store * kUnhiddenStoreShare)),
               real(ceil_div(per_multiprocessor, std::max<int64_t>(together, 1))) * (main + store));
  if (s.is_balanced) {
    constexpr double kHandOverCycles = 11000, kHandOverCyclesPerSum = 18;
    cycles = (real(tiles) / real(setting.device.multiprocessors) *
              (main + (store * (together > 1 ? kUnhiddenStoreShare : 1)))) +
             kHandOverCycles + (real(s.sums() * s.consumers * together) * kHandOverCyclesPerSum);
  }
  constexpr double kShareWithPairs = 0.85;
  if (problem.pairs) cycles *= kShareWithPairs;
  const double us = overlapped_us(setting, cycles, memory_floor_us(setting, problem)) +
                    statistics_pass_us(setting, problem, s);
  if (s.splits == 1) return us;
  return us + setting.device.rates.launch_us +
         (real(tiles * s.sets * s.rows() * s.columns) * kBytesPerSplitSum /
          kSplitBytesPerMicrosecond);
}

bool fit(const Setting& setting, const ConvProblem& problem, Schedule& s) {
  constexpr int64_t kProducerNeeds = 40, kOtherRegisters = 48;
  constexpr int64_t kManySums = 128, kOtherRegistersWithManySums = 36;
  constexpr int64_t kLeastStages = 3, kStagesForWideChunks = 4, kMostWideStages = 8,
                    kMostStages = 12;
  const int64_t consumer_needs =
      s.sums() + (s.sums() > kManySums ? kOtherRegistersWithManySums : kOtherRegisters) +
      (s.keeps_statistics ? s.columns / 16 : 0);
  auto registers = split_registers(1, kProducerNeeds, s.consumers, consumer_needs, s.columns,
                                   s.blocks_per_multiprocessor);
  // Pairs are short of the L2 cache's rate without their tallest tile, so all make do with less.
  constexpr int64_t kFewestOtherRegisters = 32;
  if (!registers && problem.pairs && s.consumers == 3 && !s.keeps_statistics) {
    registers =
        split_registers(1, kFewestOtherRegisters, s.consumers, s.sums() + kFewestOtherRegisters,
                        s.columns, s.blocks_per_multiprocessor);
  }
  if (!registers) return false;
  s.registers = *registers;
  s.halo = (s.shared_taps - 1) * problem.geometry.window[2].dilation;
  const int64_t room =
      setting.device.shared_bytes_per_block(s.blocks_per_multiprocessor) - kBarrierBytes;
  s.chunk = problem.vectors() <= 2 ? 2 : problem.vectors() <= 4 ? 4 : 8;
  if (s.shared_taps > 1 && s.chunk == 8 && room < kStagesForWideChunks * s.stage_bytes())
    s.chunk = 4;
  s.stages =
      std::min<int64_t>(room / s.stage_bytes(), s.chunk == 8 ? kMostWideStages : kMostStages);
  return s.stages >= kLeastStages && is_corner(line_corner(problem.geometry, s)) &&
         (!problem.shortcut || is_corner(shortcut_corner(problem, s, 2)));
}

// A schedule's ways to deal out its work, with their estimates.
void add_dealings(const Setting& setting, const ConvProblem& problem, Schedule s,
                  std::vector<Schedule>& found) {
  const auto add = [&](Schedule dealt) {
    if (!fit(setting, problem, dealt)) return;
    dealt.estimate_us = estimate_us(setting, problem, dealt);
    found.push_back(dealt);
  };
  if (!fit(setting, problem, s)) return;
  Schedule whole = s;
  whole.keeps_statistics =
      problem.statistics && !problem.interleave && problem.geometry.samples == 1;
  add(whole);
  if (whole.keeps_statistics && !fit(setting, problem, whole)) add(s);
  if (s.by_planes) return;
  const int64_t tiles = std::max<int64_t>(tile_count(setting, problem, s), 1);
  if (tiles > setting.device.multiprocessors * s.blocks_per_multiprocessor) {
    const double unbalanced_us = estimate_us(setting, problem, s);
    s.is_balanced = true;
    if (estimate_us(setting, problem, s) < unbalanced_us) add(s);
    return;
  }
  // Split so as to fill the multiprocessors once.
  constexpr int64_t kLeastSplitUnits = 24, kMostSplits = 32;
  const int64_t stages = stage_count(problem, s);
  s.splits = std::min({setting.device.multiprocessors / tiles,
                       stages * point_count(problem) * s.shared_taps * s.chunk / kLeastSplitUnits,
                       stages, kMostSplits});
  if (s.splits > 1 && !problem.normed && !problem.pools_planes) add(s);
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem,
                                int64_t shared_taps, bool by_planes) {
  const int64_t filters = problem.filters.value();
  std::set<int64_t> widths;
  for (const int64_t most : {32, 64, 96, 128, 192, 256}) {
    const int64_t even_share = ceil_div(filters, ceil_div(filters, most));
    widths.insert({round_up(even_share, 16), round_up(even_share, 32)});
    if (filters % most == 0) widths.insert(most);
  }
  if (problem.normed) widths = {filters};
  std::vector<Schedule> found;
  for (const int64_t columns : widths) {
    for (const auto& [consumers, slices] :
         {std::pair(1, 1), std::pair(1, 2), std::pair(2, 1), std::pair(2, 2), std::pair(3, 1)}) {
      std::vector<Schedule> alike;
      for (int64_t blocks = 1; blocks <= 3; ++blocks) {
        add_dealings(setting, problem,
                     {.consumers = consumers,
                      .slices = slices,
                      .columns = columns,
                      .blocks_per_multiprocessor = blocks,
                      .shared_taps = shared_taps,
                      .by_planes = by_planes,
                      .sets = problem.pairs ? 2 : 1,
                      .line_multiple = problem.pools_planes ? 2 : 1},
                     alike);
      }
      keep_best(alike, 2);
      found.insert(found.end(), alike.begin(), alike.end());
    }
  }
  return found;
}

TensorMap rows_map(const ConvProblem& problem, const View& x, const Schedule& s) {
  const Geometry& geometry = problem.geometry;
  const std::vector<int> box = {static_cast<int>(s.chunk * problem.unit_lanes()),
                                static_cast<int>(s.rows() + s.halo)};
  const Dim samples = geometry.samples * point_count(problem);
  if (geometry.is_pointwise())
    return channels_last_map(x, {samples * element_count(geometry.in)}, {1}, box);
  const Window& window = geometry.window;
  const Dim depth = s.by_planes ? x.shape[1] : geometry.in[0];
  TensorMap map = channels_last_map(
      x, {geometry.in[2], geometry.in[1], depth, samples},
      {window[2].stride, window[1].stride, s.by_planes ? 1 : window[0].stride, 1}, box);
  for (int axis = 2; axis >= 0; --axis) {
    map.lower_corner.push_back(lower_corner(geometry, axis));
    map.upper_corner.push_back(axis == 2 ? line_corner(geometry, s) : upper_corner(geometry, axis));
  }
  if (s.by_planes) map.lower_corner.back() = map.upper_corner.back() = 0;
  return map;
}

// [tile of filters][point][set of taps][chunk][tap of the set][vector][column]
View tiled_weights(const Setting& setting, const ConvProblem& problem, const Schedule& s,
                   int64_t vectors, int64_t fragment) {
  const int64_t chunk = s.shared_taps == 1 ? vectors : s.chunk;
  const int64_t taps = problem.taps() * point_count(problem);
  const int64_t count = round_up(problem.filters.value(), s.columns) * taps * vectors;
  return packed_weights(
      setting, problem, text("wgmma {} {} {} {}", s.columns, fragment, s.shared_taps, chunk), count,
      [=](int64_t i) {
        const int64_t depth = i / s.columns % (taps * vectors);
        const int64_t in_set = depth % (s.shared_taps * vectors);
        const int64_t first = in_set / (s.shared_taps * chunk) * chunk;
        const int64_t in_chunk = in_set - (first * s.shared_taps);
        const int64_t width = std::min(chunk, vectors - first);
        return WeightUnit{(i / s.columns / vectors / taps * s.columns) +
                              filter_of_column(i % s.columns, fragment),
                          ((depth - in_set) / vectors) + (in_chunk / width),
                          first + (in_chunk % width)};
      },
      problem.unit_lanes());
}

// Its stages are whole chunks of one tap.
void define_shortcut(KernelSource& source, const Setting& setting, const ConvProblem& problem,
                     Schedule s) {
  source.constant("kShortcutStages", shortcut_stages(problem, s));
  if (!problem.shortcut) return;
  const ConvProblem& shortcut = *problem.shortcut;
  const Geometry& own = shortcut.geometry;
  const Extents strides = own.each(&WindowAxis::stride);
  TensorMap map = channels_last_map(
      shortcut.x, {own.in[2], own.in[1], own.in[0], own.samples},
      {strides[2], strides[1], strides[0], 1},
      {static_cast<int>(s.chunk * problem.unit_lanes()), static_cast<int>(s.rows())});
  map.lower_corner = {0, 0, 0};
  map.upper_corner = {shortcut_corner(problem, s, 2), 0, 0};
  source.macro("CUBOID_ADDS_SHORTCUT");
  source.tensor_map("shortcut_map", map, shortcut.x);
  source.table("shortcut_stride", strides);
  s.shared_taps = 1;
  source.input("shortcut_weights",
               tiled_weights(setting, shortcut, s, round_up(shortcut.vectors(), s.chunk),
                             problem.fragment_width(s.columns)));
}

// Defines what hand_over.cuh needs, and returns the launch that clears its counters.
Kernel define_hand_over(KernelSource& source, const Setting& setting, const Schedule& s,
                        DType sum_type, const Dim& blocks) {
  const View counters = setting.workspace.dense(DType::kI32, {blocks * 4 * s.consumers});
  source.macro("CUBOID_BALANCES");
  source.output("counters", counters);
  source.output("handed",
                setting.workspace.dense(sum_type, {blocks, 128 * s.consumers * s.sums()}));
  Expr zero;
  zero.integer(0, DType::kI32);
  return map_kernel(zero, {}, counters);
}

// The groups of columns whose fused operands have room beside the sums; see early_fetch.cuh. That
// gains linear layers about 5%, but not with a hand-over.
int64_t early_groups(const ConvProblem& problem, const Schedule& s, int64_t registers) {
  constexpr int64_t kOtherRegisters = 24, kMostGroups = 4;
  if (!problem.geometry.is_pointwise() || !is_half(problem.operand_type()) || problem.pairs ||
      problem.normed || problem.pools_planes || problem.interleave || s.keeps_statistics ||
      s.splits > 1 || s.is_balanced)
    return 0;
  int64_t bytes = 0;
  for (const View& operand : problem.output.fused.operands)
    bytes += size_bytes(operand.type) * (is_fixed_from(operand, 0) ? 1 : 2);
  if (bytes == 0) return 0;
  const int64_t room_bytes = 4 * (registers - s.sums() - kOtherRegisters);
  return std::min(room_bytes / (bytes * problem.fragment_width(s.columns)), kMostGroups);
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  ConvTacticBuilder builder(setting, problem, problem.operand_type(), problem.unit_lanes(), false);
  KernelSource source("conv/wgmma/conv_wgmma.cuh");
  builder.define_input(source);
  builder.define_result(source, problem.fragment_width(s.columns), s.splits);
  define_wgmma(source, problem.operand_type(), s.columns, s.stages, s.registers,
               s.blocks_per_multiprocessor);
  const int64_t filter_tiles = ceil_div(problem.filters.value(), s.columns);
  const Dim tiles = row_tiles(problem.geometry, s) * filter_tiles * s.splits;
  const int64_t registers =
      s.registers.consumer > 0
          ? s.registers.consumer
          : kRegistersPerLane / ((s.consumers + 1) * s.blocks_per_multiprocessor);
  if (const int64_t groups = early_groups(problem, s, registers); groups > 0)
    source.macro(text("CUBOID_EARLY_GROUPS {}", groups));
  source.constant("kConsumers", s.consumers);
  source.constant("kSlices", s.slices);
  source.constant("kColumns", s.columns);
  source.constant("kChunk", s.chunk);
  source.constant("kVectors", problem.vectors());
  source.constant("kFilters", problem.filters.value());
  source.constant("kFilterTiles", filter_tiles);
  source.constant(
      "kStoreBatch",
      problem.store_batch(s.columns, (registers - s.sums() - 16) * 3 /
                                         std::max<int64_t>(size_bytes(problem.operand_type()), 2)));
  source.flag("kWholeTiles", problem.filters.is_multiple_of(s.columns));
  source.extent("rows", problem.rows());
  source.size("split_rows", problem.pairs ? problem.output.target.rows() : problem.rows());
  source.constant("kPoints", point_count(problem));
  source.flag("kPools", problem.pools_planes);
  define_pairs(source, problem);
  source.extent("tiles", tiles);
  source.extent("line", line_of(problem.geometry, s));
  source.needs_int32(counted_rows(problem.geometry, s) * point_count(problem));
  source.constant("kSharedTaps", s.shared_taps);
  source.flag("kByPlanes", s.by_planes);
  define_input_maps(source, problem.parts.empty() ? std::vector{builder.x()} : problem.parts,
                    [&](const View& part) { return rows_map(problem, part, s); });
  if (problem.normed) {
    source.macro("CUBOID_NORMS_ROWS");
    define_row_norm(source, problem.normed->norm);
    define_normed_output(source, problem.normed->output, problem.fragment_width(s.columns));
  }
  source.input("weights", tiled_weights(setting, problem, s, round_up(problem.vectors(), 2),
                                        problem.fragment_width(s.columns)));
  define_shortcut(source, setting, problem, s);
  Dim blocks = min(tiles, setting.multiprocessors() * s.blocks_per_multiprocessor);
  if (s.keeps_statistics) {
    // So a block meets one tile of filters alone.
    const Dim workers = max(floor_div(blocks, filter_tiles), 1);
    blocks = workers * filter_tiles;
    source.macro("CUBOID_KEEPS_STATISTICS");
    builder.define_statistics(source, workers);
  }
  std::optional<Kernel> clearing;
  if (s.is_balanced) clearing = define_hand_over(source, setting, s, problem.sum_type(), blocks);
  const Kernel kernel =
      source.finish(blocks, static_cast<int>(128 * (s.consumers + 1)),
                    bytes_to_spread(setting, (s.stages * s.stage_bytes()) + kBarrierBytes, blocks,
                                    s.blocks_per_multiprocessor, s.estimate_us));
  Tactic tactic = builder.finish(
      text("wgmma{}{} {}x{} {}/{}{}{}", s.shared_taps > 1 ? " sliding" : "",
           s.by_planes ? " by planes" : "", s.rows(), s.columns, s.consumers,
           s.blocks_per_multiprocessor, s.splits > 1 ? text(" split {}", s.splits) : "",
           s.is_balanced ? " balanced" : ""),
      kernel, s.estimate_us - statistics_pass_us(setting, problem, s));
  if (clearing) {
    // In the chain of launches, since a branch of its own would cost more, and hold its memory.
    clearing->reads = kernel.reads;
    tactic.kernels.insert(std::ranges::find(tactic.kernels, kernel.source, &Kernel::source),
                          *clearing);
  }
  return tactic;
}

}  // namespace

Offer offer_wgmma(const Setting& setting, const ConvProblem& problem) {
  if (!suits_wgmma(setting, problem)) return {};
  if (const char* reason = why_not(problem)) return {.declined = reason};
  const WindowAxis& along_w = problem.geometry.window[2];
  const bool has_planes = can_go_by_planes(problem.geometry) && problem.x.rank() == 5 &&
                          !problem.pairs && !problem.shortcut;
  if (!problem.parts.empty() && !has_planes) return {};
  constexpr double kShareWorthSkipping = 0.95;
  const bool may_skip = has_planes && real_share(setting, problem.geometry) < kShareWorthSkipping;
  std::vector<Schedule> both;
  for (const int64_t shared_taps : std::set<int64_t>{1, along_w.stride == 1 ? along_w.size : 1}) {
    std::vector<Schedule> best = schedules(setting, problem, shared_taps, !problem.parts.empty());
    if (may_skip && problem.parts.empty()) {
      const std::vector<Schedule> skipping = schedules(setting, problem, shared_taps, true);
      best.insert(best.end(), skipping.begin(), skipping.end());
    }
    keep_best(best, 6);
    both.insert(both.end(), best.begin(), best.end());
  }
  return offer_best(setting, problem, both, both.size(), tactic_of);
}

}  // namespace cuboid::cuda
