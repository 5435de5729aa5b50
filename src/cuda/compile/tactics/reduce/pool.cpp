#include "cuda/compile/tactics/reduce/pool.hpp"

#include <array>

#include "base/checked.hpp"
#include "base/text.hpp"
#include "cuda/compile/tactics/move/movement.hpp"
#include "cuda/compile/tactics/reduce/lanes.hpp"
#include "cuda/compile/tactics/windows.hpp"
#include "ir/quantiser.hpp"

namespace cuboid::cuda {
namespace {

constexpr int kIndexOfMax = 3;  // follows Pool::Kind in pool_rules.cuh

using Box = std::array<int64_t, 3>;

void define_pool(KernelSource& source, const Geometry& geometry, const View& x,
                 bool pads_are_zeros) {
  define_window(source, geometry);
  source.type("X", x.type);
  source.flag("kPadsAreZeros", pads_are_zeros);
  source.size("x_pitch", *row_pitch(x));
  source.input("x", x);
}

Kernel walking_kernel(const Geometry& geometry, int kind, bool pads_are_zeros, const View& x,
                      const Output& output) {
  KernelSource source("reduce/pool.cuh");
  define_pool(source, geometry, x, pads_are_zeros);
  source.constant("kKind", kind);
  std::vector<Dim> pads_after;
  for (const WindowAxis& axis : geometry.window) pads_after.push_back(axis.pad_after);
  source.extents("pad_after", pads_after);
  const int64_t width = widest_vector(x);
  const Dim vectors = ceil_div(x.channels(), width);
  source.constant("kWidth", width);
  source.size("rows", output.target.rows());
  source.size("vectors", vectors);
  define_output(source, output, width);
  constexpr int64_t kMostTapsPerLane = 1024;
  const int64_t lanes = ceil_div(tap_count(geometry.window), kMostTapsPerLane);
  return finish_lanes(source, output.target.rows() * vectors,
                      lanes == 1            ? 1
                      : lanes <= kWarpLanes ? kWarpLanes
                                            : kMostLanes);
}

int64_t unit_lanes(const View& x) { return std::min(16 / size_bytes(x.type), kChannelPadding); }

Kernel tiled_kernel(const Geometry& geometry, const Pool& op, const Box& box, const View& x,
                    const Output& output) {
  KernelSource source("reduce/max_pool_tiled.cuh");
  define_pool(source, geometry, x, op.pads_are_zeros);
  source.constant("kTileD", box[0]);
  source.constant("kTileH", box[1]);
  source.constant("kTileW", box[2]);
  source.table("tile", {box.begin(), box.end()});
  Shape tiles;
  for (int axis = 0; axis < 3; ++axis) tiles.push_back(ceil_div(geometry.out[axis], box[axis]));
  const Dim vectors = ceil_div(x.channels(), unit_lanes(x));
  source.extents("tiles", tiles);
  source.extent("vectors", vectors);
  define_output(source, output, unit_lanes(x));
  constexpr int kThreads = 128;
  return source.finish_items(geometry.samples * element_count(tiles) * vectors, kThreads);
}

bool suits_tiles(const Geometry& geometry, const Pool& op, const View& x) {
  const bool suits_type = arithmetic_type(x.type) == DType::kF32 || is_level(x.type);
  if (op.kind != Pool::Kind::kMax || !suits_type || geometry.rank() != 3) return false;
  // The kernel has one value for all that lies outside, but an overhang is not a zero.
  if (op.pads_are_zeros && op.ceil_mode) return false;
  constexpr int64_t kMostTaps = 64;
  return has_whole_vectors(x, unit_lanes(x)) && tap_count(geometry.window) <= kMostTaps &&
         geometry.each(&WindowAxis::dilation) == std::vector<int64_t>(3, 1);
}

}  // namespace

Tactics pool_tactics(const Setting& setting, const Pool& op, const View& x, const Output& output) {
  Kernels before;
  const View rows = as_rows(setting, x, x.type, 1, before);
  const Geometry geometry = geometry_of(x.shape, output.target.shape, op.window);
  Tactics tactics("pool", before);
  tactics.offered[0].kernels.push_back(
      walking_kernel(geometry, static_cast<int>(op.kind), op.pads_are_zeros, rows, output));
  const double floor_us =
      setting.device.rates.launch_us + setting.memory_us(rows) + setting.memory_us(output.target);
  tactics.offered[0].estimate_us = floor_us * static_cast<double>(1 + tap_count(op.window));
  if (!suits_tiles(geometry, op, rows)) return tactics;

  for (const Box& box : {Box{1, 1, 1}, Box{1, 2, 2}, Box{2, 2, 2}, Box{4, 1, 2}, Box{4, 2, 2}}) {
    double loads = 1;
    auto threads = static_cast<double>(
        setting.typical(geometry.samples * ceil_div(x.channels(), unit_lanes(x))));
    bool shares_loads = true;
    for (int axis = 0; axis < 3; ++axis) {
      const WindowAxis& along = geometry.window[axis];
      shares_loads &= box[axis] == 1 || along.size > along.stride;
      loads *= static_cast<double>(((box[axis] - 1) * along.stride) + along.size);
      threads *= static_cast<double>(ceil_div(setting.typical(geometry.out[axis]), box[axis]));
    }
    constexpr double kMostLoads = 128;
    if (!shares_loads || loads > kMostLoads) continue;
    constexpr double kLoadsPerCycle = 8;      // of a multiprocessor
    constexpr double kCyclesPerOwnLoad = 40;  // a thread's loads follow each other
    const double cycles =
        (threads * loads / kLoadsPerCycle / static_cast<double>(setting.device.multiprocessors)) +
        (loads * kCyclesPerOwnLoad);
    Tactic& tactic = tactics.offered.emplace_back(
        Tactic{text("max pool {}x{}x{}", box[0], box[1], box[2]), before,
               floor_us + (cycles / setting.device.rates.cycles_per_us)});
    tactic.kernels.push_back(tiled_kernel(geometry, op, box, rows, output));
  }
  return tactics;
}

Kernels pool_indices_kernels(const Setting& setting, const PoolIndices& op, const View& x,
                             const View& y) {
  Kernels kernels;
  const View rows = as_rows(setting, x, x.type, 1, kernels);
  kernels.push_back(walking_kernel(geometry_of(x.shape, y.shape, op.window), kIndexOfMax, false,
                                   rows, {.target = y}));
  return kernels;
}

}  // namespace cuboid::cuda
