#pragma once

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

constexpr int kWarpLanes = 32;
constexpr int kBlockLanes = 256;
constexpr int kMostLanes = 1024;

// Defines what lanes.cuh needs, for `lanes` threads to each item.
inline Kernel finish_lanes(KernelSource& source, const Dim& items, int lanes) {
  constexpr int64_t kSharedBytesPerWarp = 16;
  const int threads = std::max(lanes, kBlockLanes);
  source.constant("kLanes", lanes);
  source.needs_index(items);
  return source.finish(ceil_div(items, threads / lanes), threads,
                       threads / kWarpLanes * kSharedBytesPerWarp);
}

}  // namespace cuboid::cuda
