#pragma once

#include <cstdint>

namespace cuboid::cpu::simd {

enum class Fold : uint8_t { kSum, kMax, kMin };  // NaN wins

// `count` rows of `width` floats, `stride` floats apart.
struct Rows {
  const float* data = nullptr;
  int64_t count = 0;
  int64_t width = 0;
  int64_t stride = 0;
};

// Both add to one running total per column.
void fold_columns(Fold fold, const Rows& rows, float* totals);
void fold_column_deviations(const Rows& rows, const float* centres, float* sums, float* squares);

struct Deviations {
  float sum = 0;
  float squares = 0;
};

float fold_line(Fold fold, const float* values, int64_t count);
Deviations fold_line_deviations(const float* values, int64_t count, float centre);

// The output is laid out as the input, and may be the input.
void softmax_along_rows(const Rows& rows, bool logarithm, float* output);
void softmax_along_columns(const Rows& rows, bool logarithm, float* output);

}  // namespace cuboid::cpu::simd
