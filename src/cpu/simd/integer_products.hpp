#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cpu/simd/levels.hpp"
#include "cpu/simd/products.hpp"

// The inner loop of a convolution of 8-bit levels, on the processor's dot product of four.
namespace cuboid::cpu::simd {

constexpr int64_t kQuad = 4;  // the terms of one dot product
constexpr int kMostIntegerRows = 10;

// What happens to a tile's sums, as floats, while they are still in registers.
struct TileStep {
  enum class Kind : uint8_t {
    kAffine,      // x * scales + shifts by filter, with `a` and `b` for those that are null
    kClamp,       // to [a, b]
    kLeaky,       // with the slope a
    kRequantise,  // to the nearest value that the quantiser's levels stand for
    kAddFloats,   // the residual's
    kAddLevels,   // (the residual's - a) * b
    kQuantise,    // only last: the output is levels
  };
  Kind kind = Kind::kAffine;
  float a = 1;
  float b = 0;
  const float* scales = nullptr;
  const float* shifts = nullptr;
  const void* residual = nullptr;  // shaped as the output
  bool is_signed = false;          // the residual's levels
  Quantiser quantiser;
};

struct IntegerTile {
  const uint8_t* const* rows;  // where each row's window starts; a short tile repeats its last
  const int64_t* offsets;      // of each quad from there
  int64_t quads;
  const int8_t* panel;  // [quads, vectors * lanes, kQuad]
  // The sums start at the difference of these, which are [vectors * lanes].
  const int32_t* minuend;
  const int32_t* subtrahend;
  std::array<int64_t, kMostPanelVectors> channels;  // the first of each vector
  int64_t filters;
  std::span<const TileStep> steps;
  void* output;
  int64_t first_element;  // of the first row, in the output and the residuals
  int64_t row_count;
};

struct IntegerTiles {
  struct Shape {
    int rows = 0;
    void (*multiply)(const IntegerTile&) = nullptr;
  };
  bool takes_signed = false;                        // levels; else unsigned ones
  std::array<Shape, kMostPanelVectors + 1> shapes;  // by vectors, as far as widths() goes
  // For one vector of filters, and for half a one. They take two quads at each offset, and give
  // each filter two lanes, so that a load of levels feeds twice the arithmetic.
  Shape pairs;
  Shape half_pairs;
  // By vectors, which must be whole. They only apply the steps, to any count of rows of sums.
  std::array<void (*)(IntegerTile, const int32_t* sums), kMostPanelVectors + 1> finishers;
};
// Null if the instruction set in use has no such dot product on this processor.
const IntegerTiles* integer_tiles();

}  // namespace cuboid::cpu::simd
