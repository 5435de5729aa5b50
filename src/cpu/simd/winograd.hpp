#pragma once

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

struct InputTile {
  const TileAxis* axes;
  const int64_t* rows;     // the first voxel of the row of each depth and height point; -1 in a pad
  const int64_t* columns;  // of each width point; -1 in a pad
  const float* source;
  int64_t voxel_floats;
  int64_t channels;        // may run on into the next voxel
  const Affine* prologue;  // may be null; pads stay zeros
  float* target;           // has room for a vector more than the channels
  int64_t point_stride;
};
void transform_input(const InputTile& tile);

// Fills in the sums, rows and vectors of `finishing`, whose voxels are the tile's, and
// finishes the vectors from its first. It stops at one in which a huge value or a NaN has swamped
// some results, and returns that one; else the number of vectors.
int64_t transform_output(const TileAxis* axes, const float* source, int64_t point_stride,
                         Finish finishing);

}  // namespace cuboid::cpu::simd
