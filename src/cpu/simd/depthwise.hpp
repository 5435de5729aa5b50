#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "cpu/simd/levels.hpp"
#include "cpu/simd/lookahead.hpp"
#include "cpu/simd/products.hpp"

// A depthwise convolution of a copy of its input, in which each vector of channels has its own
// aligned rows, with their pads.
namespace cuboid::cpu::simd {

struct StagedRow {
  const void* source;                 // with none, only the zeros are written
  std::optional<Dequantiser> levels;  // else it is floats
  int64_t channels;
  int64_t before;  // voxels of zeros
  int64_t voxels;
  int64_t after;
  float* target;  // [vectors, voxels, lanes]
  int64_t vector_stride;
};
void stage_row(const StagedRow& row);

// The taps of a window that lie side by side.
struct TapRow {
  const float* inputs;  // of the first vector and output
  const float* weights;
};

struct DepthwiseBand {
  std::span<const TapRow> taps;
  int64_t vector_stride;  // of the inputs
  int64_t weights_stride;
  int64_t row_stride;  // of the inputs, from one row of outputs to the next
  int64_t rows;
  int64_t columns;
  int64_t channels;
  const Affine* affine;  // without a residual
  float* results;        // [rows, columns, channels]
  int64_t results_row_stride;
  double* totals;  // if set, each channel's results are added to it; whole vectors
  std::array<Lookahead, 2> lookaheads;
};

struct DepthwiseTile {
  int64_t columns = 0;  // rows are computed in whole tiles
  void (*convolve)(const DepthwiseBand&) = nullptr;
};
// For 1, 3, 5 or 7 taps in a row, and a stride of 1 or 2.
DepthwiseTile depthwise_tile(int64_t taps, int64_t stride, int64_t columns);

}  // namespace cuboid::cpu::simd
