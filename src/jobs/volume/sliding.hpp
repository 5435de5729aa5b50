#pragma once

#include <span>

#include "jobs/volume/labels.hpp"
#include "jobs/volume/network.hpp"

namespace cuboid {

struct SlidingReport {
  Index3 windows = {};  // along each axis
  int64_t tiles = 1;
  int64_t runs = 0;       // of a window through a network, with mirrors and repeats
  int64_t wide_runs = 0;  // of those, the ones that overflowed FP16, and were done again in FP32
  double network_ms = 0;
};

// Runs the networks, which are bound to `window`, all over the volume, and hands the blended scores
// to `labeller` as they are finished. It holds them for one layer of windows, in as large a tile
// of that layer as the device's memory allows.
SlidingReport slide(VoxelDevice& device, const Grid& volume, const Index3& window,
                    const Recipe& recipe, std::span<WindowNetwork> networks, Labeller& labeller,
                    const Reporter& reporter);

}  // namespace cuboid
