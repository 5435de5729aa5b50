#include <set>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/build/tactics/conv_families.hpp"
#include "cuda/build/tactics/conv_weights.hpp"
#include "cuda/build/tactics/hopper.hpp"

namespace cuboid::cuda {
namespace {

struct Schedule {
  int64_t consumers = 0;
  int64_t slices = 0;  // of 64 rows, per consumer
  int64_t columns = 0;
  int64_t blocks_per_multiprocessor = 0;
  int64_t chunk = 0;  // channels in a stage
  int64_t stages = 0;
  int64_t splits = 1;
  RegisterSplit registers;
  double estimate_us = 0;

  int64_t rows() const { return 64 * consumers * slices; }
  int64_t sums() const { return slices * columns / 2; }
  int64_t stage_bytes() const { return (rows() + columns) * chunk * 2; }
};

constexpr int64_t kBarrierBytes = 256;

// The corners of the box that the copy engine's window positions run through.
Dim lower_corner(const Geometry& geometry, int axis) { return -geometry.window[axis].pad_before; }
Dim upper_corner(const Geometry& geometry, int axis) {
  const WindowAxis& along = geometry.window[axis];
  return along.pad_after - (along.span() - 1);
}

const char* why_not(const ConvProblem& problem) {
  const Geometry& geometry = problem.geometry;
  if (problem.channels.value() < 16) return "wgmma with TMA starves below 16 channels";
  for (int axis = 0; axis < 3; ++axis) {
    const WindowAxis& along = geometry.window[axis];
    for (const Dim& corner : {lower_corner(geometry, axis), upper_corner(geometry, axis)}) {
      if (corner.lower_bound().value_or(-17) < -16 || corner.upper_bound().value_or(16) > 15) {
        return "TMA's im2col corners must lie within -16 and 15";
      }
    }
    if (along.span() > 31 || along.stride > 8)
      return "TMA takes windows up to 31 wide and strides up to 8";
  }
  return nullptr;
}

int64_t stage_count(const ConvProblem& problem, int64_t chunk) {
  return problem.taps() * ceil_div(problem.channels.value(), chunk);
}

int64_t tile_count(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  return ceil_div(setting.typical(problem.rows()), s.rows()) *
         ceil_div(problem.filters.value(), s.columns) * s.splits;
}

double estimate_us(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t tiles = tile_count(setting, problem, s);
  const int64_t per_multiprocessor = ceil_div(tiles, setting.device.multiprocessors);
  const int64_t together = std::min(per_multiprocessor, s.blocks_per_multiprocessor);
  const double stages = real(ceil_div(stage_count(problem, s.chunk), s.splits));
  const double steps = real(ceil_div(problem.channels.value(), 16)) /
                       real(ceil_div(problem.channels.value(), s.chunk));

  // Cycles of a multiprocessor for one stage, by what bounds it.
  const double tensor = steps * real(s.consumers * s.slices) * wgmma_cycles(s.columns) *
                        (s.consumers * together == 1 ? 1.2 : 1.05);
  const double copy = std::max(real(s.rows() + s.columns) * steps * 32 / 48, real(s.rows()) * 1.5);
  const double latency = 1100 / real(s.stages * together);
  const double main = stages * std::max({tensor, copy, latency});
  const double store =
      500 + (real(s.sums()) * (problem.output.fused.operands.size() > 1 ? 20 : 12));
  const double cycles =
      std::max(real(per_multiprocessor) * (main + (store * 0.3)),
               real(ceil_div(per_multiprocessor, std::max<int64_t>(together, 1))) * (main + store));
  const double floor = memory_floor_us(setting, problem);
  double us = std::max(cycles / kCyclesPerMicrosecond, floor) +
              (0.1 * std::min(cycles / kCyclesPerMicrosecond, floor));
  if (s.splits > 1) us += kLaunchMicroseconds + (real(tiles * s.rows() * s.columns) * 8 / 4e6);
  return kLaunchMicroseconds + us;
}

bool fit(const Setting& setting, const ConvProblem& problem, Schedule& s) {
  constexpr int64_t kProducerNeeds = 40;
  const int64_t consumer_needs = s.sums() + (s.sums() > 128 ? 36 : 48);
  const auto registers = split_registers(1, kProducerNeeds, s.consumers, consumer_needs, s.columns,
                                         s.blocks_per_multiprocessor);
  if (!registers) return false;
  s.registers = *registers;
  const int64_t channels = problem.channels.value();
  s.chunk = channels <= 16 ? 16 : channels <= 32 ? 32 : 64;
  const int64_t room =
      setting.device.shared_bytes_per_block(s.blocks_per_multiprocessor) - kBarrierBytes;
  s.stages = std::min<int64_t>(room / s.stage_bytes(), s.chunk == 64 ? 8 : 12);
  return s.stages >= 3;
}

std::vector<Schedule> schedules(const Setting& setting, const ConvProblem& problem) {
  const int64_t filters = problem.filters.value();
  std::set<int64_t> widths;
  for (const int64_t most : {32, 64, 96, 128, 192, 256}) {
    const int64_t even_share = ceil_div(filters, ceil_div(filters, most));
    widths.insert({round_up(even_share, 16), round_up(even_share, 32)});
  }
  std::vector<Schedule> found;
  for (const int64_t columns : widths) {
    for (const auto& [consumers, slices] :
         {std::pair(1, 1), std::pair(1, 2), std::pair(2, 1), std::pair(2, 2), std::pair(3, 1)}) {
      for (int64_t blocks = 1; blocks <= 3; ++blocks) {
        Schedule s{consumers, slices, columns, blocks};
        if (!fit(setting, problem, s)) continue;
        // Split so as to fill the multiprocessors once.
        const int64_t tiles = std::max<int64_t>(tile_count(setting, problem, s), 1);
        const int64_t filling = std::min({setting.device.multiprocessors / tiles,
                                          stage_count(problem, s.chunk) / 4, int64_t{32}});
        for (const int64_t splits : std::set<int64_t>{1, std::max<int64_t>(filling, 1)}) {
          s.splits = splits;
          s.estimate_us = estimate_us(setting, problem, s);
          found.push_back(s);
        }
      }
    }
  }
  return found;
}

TensorMap rows_map(const ConvProblem& problem, const View& x, const Schedule& s) {
  const Geometry& geometry = problem.geometry;
  const Dim pitch_bytes = *row_pitch(x) * 2;
  TensorMap map{.extents = {problem.channels},
                .box = {static_cast<int>(s.chunk), static_cast<int>(s.rows())},
                .steps = {1},
                .swizzle_bytes = static_cast<int>(s.chunk * 2)};
  const auto add_axis = [&](const Dim& extent, int64_t step) {
    map.strides_bytes.push_back(
        map.strides_bytes.empty() ? pitch_bytes : map.strides_bytes.back() * map.extents.back());
    map.extents.push_back(extent);
    map.steps.push_back(static_cast<int>(step));
  };
  if (geometry.is_pointwise()) {
    add_axis(problem.rows(), 1);
    return map;
  }
  for (int axis = 2; axis >= 0; --axis) {
    add_axis(geometry.in[axis], geometry.window[axis].stride);
    map.lower_corner.push_back(lower_corner(geometry, axis));
    map.upper_corner.push_back(upper_corner(geometry, axis));
  }
  add_axis(geometry.samples, 1);
  return map;
}

// [tile of filters][tap][8 channels][column]
View tiled_weights(const Setting& setting, const ConvProblem& problem, int64_t columns) {
  const int64_t vectors = 2 * ceil_div(problem.channels.value(), 16);
  const int64_t taps = problem.taps();
  const int64_t count = round_up(problem.filters.value(), columns) * taps * vectors;
  return packed_weights(setting, problem, text("wgmma {}", columns), count, [=](int64_t i) {
    const int64_t depth = i / columns;
    return WeightUnit{(depth / vectors / taps * columns) + filter_of_column(i % columns, columns),
                      depth / vectors % taps, depth % vectors};
  });
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Schedule& s) {
  ConvTacticBuilder builder(setting, problem, problem.operand_type(), kChannelPadding, false);
  KernelSource source("conv_wgmma.cuh");
  builder.define_input(source);
  builder.define_result(source, fragment_width(s.columns), s.splits);
  define_wgmma(source, problem.operand_type(), s.columns, s.stages, s.registers,
               s.blocks_per_multiprocessor);
  const int64_t filter_tiles = ceil_div(problem.filters.value(), s.columns);
  const Dim tiles = ceil_div(problem.rows(), s.rows()) * filter_tiles * s.splits;
  const int64_t registers = s.registers.consumer > 0
                                ? s.registers.consumer
                                : 512 / ((s.consumers + 1) * s.blocks_per_multiprocessor);
  source.constant("kConsumers", s.consumers);
  source.constant("kSlices", s.slices);
  source.constant("kColumns", s.columns);
  source.constant("kChunk", s.chunk);
  source.constant("kChannels", problem.channels.value());
  source.constant("kFilters", problem.filters.value());
  source.constant("kFilterTiles", filter_tiles);
  source.constant("kStoreBatch", store_batch(s.columns, (registers - s.sums() - 16) * 3 / 2));
  source.flag("kWholeTiles", problem.filters.is_multiple_of(s.columns));
  source.extent("rows", problem.rows());
  source.extent("tiles", tiles);
  source.tensor_map("x_map", rows_map(problem, builder.x(), s), builder.x());
  source.input("weights", tiled_weights(setting, problem, s.columns));
  const Kernel kernel = source.finish(
      min(tiles, setting.device.multiprocessors * s.blocks_per_multiprocessor),
      static_cast<int>(128 * (s.consumers + 1)), (s.stages * s.stage_bytes()) + kBarrierBytes);
  return builder.finish(
      text("wgmma {}x{} {}/{}{}", s.rows(), s.columns, s.consumers, s.blocks_per_multiprocessor,
           s.splits > 1 ? text(" split {}", s.splits) : ""),
      kernel, s.estimate_us);
}

}  // namespace

void offer_wgmma(const Setting& setting, const ConvProblem& problem, Tactics& tactics) {
  if (const char* reason = why_not(problem)) {
    tactics.declined.emplace_back(reason);
    return;
  }
  std::vector<Schedule> best = schedules(setting, problem);
  keep_best(best, 8);
  for (const Schedule& schedule : best)
    tactics.offered.push_back(tactic_of(setting, problem, schedule));
}

}  // namespace cuboid::cuda
