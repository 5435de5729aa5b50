#pragma once

#include <array>
#include <optional>

#include "cpu/dense/dense.hpp"
#include "cpu/simd/winograd.hpp"

namespace cuboid::cpu {

// How a layer is cut into Winograd's tiles, and those into blocks that are transformed together.
struct WinogradPlan {
  std::array<simd::TileAxis, 3> axes;
  std::array<std::vector<int64_t>, 3> starts;  // of each tile's outputs, which lie a dilation apart
  int64_t block_tiles = 1;
  int group_tiles = 1;  // that are multiplied together
  // Large weights are read once for a large block, on which all threads work. Small ones stay in
  // the cache, and each thread takes small blocks of its own.
  bool shares_blocks = false;
  double gain = 0;  // the expected speed, over that of the blocked kernel, less its memory's price

  int64_t points() const { return int64_t{axes[0].points} * axes[1].points * axes[2].points; }
  int64_t phases() const { return int64_t{axes[0].phases} * axes[1].phases * axes[2].phases; }
  int64_t item_tiles() const {
    return std::ssize(starts[0]) * std::ssize(starts[1]) * std::ssize(starts[2]);
  }
};

// The best by estimate. Empty unless some axis has 3 or 4 taps at stride 1, or 5 to 8 at stride 2.
std::optional<WinogradPlan> plan_winograd(const DenseShape& shape, double network_multiplications);

}  // namespace cuboid::cpu
