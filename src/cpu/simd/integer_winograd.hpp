#pragma once

#include <array>
#include <cstdint>

#include "cpu/simd/products.hpp"

// The three steps of Winograd's F(2,3) along three axes, in integers. A tile is 2x2x2 outputs, with
// 4x4x4 inputs and as many points. A chunk is the channels that fill a vector with 16 bits each.
namespace cuboid::cpu::simd {

constexpr int kTilePoints = 64;
constexpr int kBlockTiles = 24;  // a multiple of the rows of every product

struct LevelTile {
  std::array<const uint8_t*, kTilePoints> voxels;
  int64_t channels;  // at least a chunk; the last chunk may overlap the one before it
  bool are_signed;
  int64_t zero_point;
  int16_t* points;  // of this tile, in [points, chunks, kBlockTiles, chunk]
  int64_t point_stride;
};

// For one point, and one panel of filters.
struct PairProduct {
  const int16_t* points;  // [chunks, kBlockTiles, chunk]
  int64_t tiles;
  int64_t channels;        // even
  const int16_t* weights;  // [channels / 2, vectors * lanes, 2], and then the next point's
  int32_t* sums;           // [kBlockTiles, vectors * lanes]
};

struct SumTile {
  const int32_t* sums;  // of this tile's first point
  int64_t point_stride;
  int64_t vectors;
  int32_t* results;  // of this tile, in [4 lines, 2 * kBlockTiles, vectors * lanes]
};

struct IntegerWinograd {
  void (*transform_levels)(const LevelTile&);
  std::array<void (*)(const PairProduct&), kMostPanelVectors + 1> multiply;  // by vectors
  // The weights' points are 8 times too large, which this takes out.
  void (*transform_sums)(const SumTile&);
};
// Null where pairs of 16 bits have no dot product. Only for a processor with integer_tiles().
const IntegerWinograd* integer_winograd();

}  // namespace cuboid::cpu::simd
