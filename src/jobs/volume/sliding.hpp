#pragma once

#include <span>

#include "jobs/volume/labels.hpp"
#include "jobs/volume/network.hpp"

namespace cuboid {

struct SlidingReport {
  Index3 windows = {};  // along each of the sweep's axes
  int64_t tiles = 1;
  int64_t runs = 0;       // of a window through a network, with mirrors and repeats
  int64_t wide_runs = 0;  // of those, the ones that overflowed FP16, and were done again in FP32
  double network_ms = 0;
};

// A scan and its window, with the axis along which windows advance first. That is the model's
// second axis where it leaves fewer scores to hold.
struct Sweep {
  Prepared prepared;
  Index3 window;
  std::array<int, 3> axes = {0, 1, 2};  // the model's; this order is its own inverse
};
Sweep choose_sweep(const Prepared& prepared, const Index3& window);

// Runs the networks, which are bound to the window, all over the volume, and hands the blended
// scores to `labeller` as they are finished. It holds them for one layer of windows, in as large a
// tile of that layer as the device's memory allows.
SlidingReport slide(VoxelDevice& device, const Sweep& sweep, const Recipe& recipe,
                    std::span<WindowNetwork> networks, Labeller& labeller,
                    const Reporter& reporter);

}  // namespace cuboid
