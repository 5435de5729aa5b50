#pragma once

#include <array>
#include <cstdint>

#include "cpu/simd/products.hpp"

// Winograd's transforms of one tile, an axis at a time. A vector's lanes are channels.
namespace cuboid::cpu::simd {

constexpr int kMostPoints = 6;
// F(4, 3) is evaluated at 0, infinity and plus and minus these. The textbook's 1 and 2 give several
// times the error, which three axes multiply.
constexpr double kNearPoint = 0.625;
constexpr double kFarPoint = 1.5;

// 4 outputs of 3 taps take 6 points, as do 3 of 4 taps. 2 outputs of 3 taps take 4 points. 1 output
// takes its taps as they are.
struct TileAxis {
  int outputs = 1;
  int points = 1;
  int phases = 1;  // 2 splits an axis of stride 2 into its even and odd taps, as more channels

  int taps() const { return points - outputs + 1; }
};

// A sum of places is negative if one of them is this.
constexpr int64_t kInPad = INT64_MIN / 4;

// Axes of one point must come first, here and for the output.
struct InputTile {
  const TileAxis* axes;
  // The voxel of a point is the sum of its places on the three axes.
  std::array<std::array<int64_t, kMostPoints>, 3> places;
  // If set, each vector also holds the next voxel's channels. These are that voxel's last places.
  const int64_t* neighbours;
  const float* source;
  int64_t source_voxels;
  int64_t channels;
  int64_t ahead;           // the floats from an input to one that a later tile reads
  const Affine* prologue;  // may be null; pads stay zeros
  float* target;           // gets whole vectors; lanes past the channels mean nothing
  int64_t point_stride;
  int64_t vector_stride;
  bool is_cached;  // the target, in L2
};
void transform_input(const InputTile& tile);

struct OutputTile {
  const TileAxis* axes;
  const float* source;
  int64_t point_stride;
  int64_t vector_stride;
  bool is_cached;
};

// Fills in the sums, rows and vectors of `finishing`, whose voxels are the tile's, and
// finishes the vectors from its first. It stops at one in which a huge value or a NaN has swamped
// some results, and returns that one; else the number of vectors.
int64_t transform_output(const OutputTile& tile, Finish finishing);

}  // namespace cuboid::cpu::simd
