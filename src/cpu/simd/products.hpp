#pragma once

#include <algorithm>
#include <cstdint>

// The inner loops of the dense convolutions.
namespace cuboid::cpu::simd {

constexpr int kTileRows = 6;
constexpr int kMostLanes = 16;
constexpr int kMostPanelVectors = 4;
constexpr int kMostPanelFloats = kMostPanelVectors * kMostLanes;

// Of the instruction set in use. A panel is the filters that one tile of a product holds.
struct Widths {
  int lanes;
  int panel_vectors;

  int64_t vectors(int64_t channels) const { return (channels + lanes - 1) / lanes; }
  // The last vector overlaps the one before it, so that none but a lone one is partial.
  int64_t first_channel(int64_t vector, int64_t channels) const {
    return std::max<int64_t>(std::min(vector * lanes, channels - lanes), 0);
  }
};
Widths widths();

// One stretch of a tile's sum: `depth` neighbouring floats of each row.
struct Stretch {
  const float* rows[kTileRows];
  int64_t first_term;  // the row of the panel that goes with the first of them
};

// act(x * scale + shifts + residual), where any part may be null. The first three are by channel.
struct Affine {
  enum class Activation : uint8_t { kNone, kRelu, kLeaky };
  const float* scale = nullptr;
  const float* shifts[2] = {};
  const float* residual = nullptr;
  Activation activation = Activation::kNone;
  float slope = 0;
};

// An Affine laid out for one panel of whole vectors.
struct PanelEpilogue {
  float scales[kMostPanelFloats];
  float shifts[kMostPanelFloats];
  int64_t channels[kMostPanelVectors];  // the first of each vector
  int64_t filters;
  const Affine* affine;
  float* output;
};

struct TileProduct {
  const Stretch* stretches;
  int64_t stretch_count;
  int64_t depth;
  const float* panel;  // [terms, vectors * lanes]
  float* sums;
  int64_t sums_stride;
  bool accumulates;
  // If set, the results go through it into the output, from this float on, and not into `sums`.
  const PanelEpilogue* epilogue;
  int64_t first_float;
  // Memory that is fetched meanwhile, a step for each term.
  const void* coming;
  int64_t coming_step_bytes;
};
// For 1 to kTileRows rows, and 1 to panel_vectors vectors.
using TileFunction = void (*)(const TileProduct&);
// With `is_bf16`, each float of the rows and the panel holds a pair of terms.
TileFunction tile_function(int rows, int vectors, bool is_bf16 = false);

// Whether the instruction set in use has a dot product of such pairs on this processor.
bool multiplies_bf16();
// Only then. Rounds twice as many floats to the nearest. `pairs` may be `floats`.
void round_to_bf16(const float* floats, float* pairs, int64_t count);

// Of each lane's values, in double so that a large mean does no harm.
struct LaneSums {
  double count;
  double centre[kMostLanes];  // the first value
  double sum[kMostLanes];     // of the distances from it
  double squares[kMostLanes];
};

// Takes some vectors of some rows of sums through an epilogue, into the output.
struct Finish {
  const float* sums;
  int64_t sums_stride;
  int64_t rows;
  const int64_t* voxels;  // of each row, or -1 to skip it; null if they follow `first_voxel`
  int64_t first_voxel;
  int64_t first_vector;
  int64_t vectors;
  int64_t filters;
  const Affine* epilogue;
  float* output;
  LaneSums* statistics;  // for each vector of the layer; may be null
  int64_t ahead;         // the floats from a result to one that is soon to come
};
void finish(const Finish& job);

// Filters are too few to fill a vector, so its lanes are neighbouring voxels.
struct NarrowProduct {
  const float* planes;
  const int32_t* offsets;  // of each term's first voxel in `planes`
  int64_t terms;
  const float* weights;  // [terms, filters]
  int64_t filters;
  int64_t voxels;
  float* sums;  // [filters, sums_stride], which has room for whole pairs of vectors
  int64_t sums_stride;
  const Affine* epilogue;  // but for its residual
};
void multiply_narrow(const NarrowProduct& job);

}  // namespace cuboid::cpu::simd
