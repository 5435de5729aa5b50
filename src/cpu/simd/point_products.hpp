#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cpu/simd/lookahead.hpp"

// The matrix product at one point of a block of Winograd's tiles.
namespace cuboid::cpu::simd {

// The most rows that the registers hold, for a panel of so many vectors.
int group_tiles(int vectors);

// Inputs and outputs are [groups, vectors, a group's tiles, lanes], so that rows need just one
// pointer.
struct PointProduct {
  const float* inputs;
  std::span<const uint8_t> terms;  // the lanes that count, in each vector of inputs
  int64_t depth;                   // their sum
  int64_t tiles;
  int group_tiles;
  int64_t output_group_floats;
  const float* panel;  // [depth, vectors * lanes]; the next panel follows, and is fetched too
  int vectors;
  bool takes_pairs;  // one vector, an even count of terms in each, and a panel of [depth / 2,
                     // lanes, 2]
  float* outputs;
  std::array<Lookahead, 2> lookaheads;
};
void multiply_point(const PointProduct& job);

}  // namespace cuboid::cpu::simd
