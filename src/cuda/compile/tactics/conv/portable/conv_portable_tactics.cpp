#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/conv/conv_families.hpp"
#include "cuda/compile/tactics/conv/conv_weights.hpp"

namespace cuboid::cuda {
namespace {

constexpr int kThreads = 256;

struct Tile {
  int64_t filters;
  int64_t own_filters;
  int64_t own_rows;
  int64_t depth;
  double estimate_us = 0;

  int64_t rows() const { return kThreads / (filters / own_filters) * own_rows; }
};

double estimate_us(const Setting& setting, const ConvProblem& problem, const Tile& tile) {
  const int64_t blocks = ceil_div(setting.typical(problem.rows()), tile.rows()) * problem.groups *
                         ceil_div(setting.typical(problem.filters), tile.filters);
  const int64_t depth = round_up(problem.taps() * setting.typical(problem.channels), tile.depth);
  // Per step of the depth a warp multiplies, and moves its share of both tiles.
  constexpr int64_t kOperandLoads = 4, kWaitCycles = 20;
  const int64_t instructions =
      (tile.own_rows * tile.own_filters) + kOperandLoads + ((tile.rows() + tile.filters) / 32);
  const double step =
      (real(instructions * kThreads) * 2 / setting.device.rates.fp32_flops_per_cycle) + kWaitCycles;
  return overlapped_us(setting,
                       real(ceil_div(blocks, setting.device.multiprocessors) * depth) * step, 0);
}

Tactic tactic_of(const Setting& setting, const ConvProblem& problem, const Tile& tile) {
  const DType type = problem.operand_type();
  // With groups, a vector must not straddle two of them.
  const auto widest = [&](const Dim& count, int64_t width) {
    while (problem.groups > 1 && !count.is_multiple_of(width)) width /= 2;
    return width;
  };
  const int64_t load_width = widest(problem.channels, 4);
  ConvTacticBuilder builder(setting, problem, type, load_width, false);
  KernelSource source("conv/portable/conv_portable.cuh");
  builder.define_input(source);
  const Segments segments = define_matrices(source, setting, problem, builder, load_width, false);
  builder.define_result(source, widest(problem.filters, 4));
  const Dim row_tiles = ceil_div(segments.rows, tile.rows());
  const Dim filter_tiles = ceil_div(problem.filters, tile.filters);
  source.constant("kTileRows", tile.rows());
  source.constant("kTileFilters", tile.filters);
  source.constant("kTileDepth", tile.depth);
  source.constant("kOwnRows", tile.own_rows);
  source.constant("kOwnFilters", tile.own_filters);
  source.constant("kLoadWidth", load_width);
  source.extent("row_tiles", row_tiles);
  source.extent("filter_tiles", filter_tiles);
  constexpr int64_t kSkews = 8;
  const int64_t shared_bytes =
      tile.depth * (tile.rows() + tile.filters + kSkews) * size_bytes(problem.sum_type());
  return builder.finish(text("portable {}x{}", tile.rows(), tile.filters),
                        source.finish(segments.count * row_tiles * filter_tiles * problem.groups,
                                      kThreads, shared_bytes),
                        tile.estimate_us);
}

}  // namespace

Offer offer_portable(const Setting& setting, const ConvProblem& problem) {
  std::vector<Tile> tiles = {{64, 4, 4, 16}};
  // Rare types get the one tile that suits any size of element.
  if (problem.sum_type() == DType::kF32 || problem.zero_point) {
    tiles.insert(tiles.end(), {{128, 8, 8, 8},
                               {64, 4, 8, 16},
                               {32, 4, 4, 16},
                               {32, 8, 4, 8},
                               {16, 4, 4, 8},
                               {8, 8, 2, 8}});
  }
  for (Tile& tile : tiles) tile.estimate_us = estimate_us(setting, problem, tile);
  return offer_best(setting, problem, tiles, 2, tactic_of);
}

}  // namespace cuboid::cuda
