#pragma once

#include <cstdint>

// The inner loops of attention. The lanes of a vector are queries, so that a softmax never works
// across lanes, and no head is too small to fill them. A panel is rows of `width` floats, which are
// 1 to widths().panel_vectors whole vectors.
namespace cuboid::cpu::simd {

// sums = matrix times panel + addend * rescale. A null addend counts as 0, and a null rescale as 1.
struct PanelProduct {
  const float* matrix;  // [rows, depth]
  int64_t row_stride;
  int64_t depth_stride;
  int64_t rows;
  int64_t depth;
  const float* panel;  // of `depth` rows
  int64_t width;
  const float* addend;   // laid out as the sums, which it may be
  const float* rescale;  // one row
  float* sums;           // of `rows` rows
};
void multiply_panel(const PanelProduct& job);

// Turns the scores of some keys into weights relative to the highest score so far.
struct SoftmaxStep {
  float* scores;
  int64_t keys;
  int64_t width;
  float* highest;  // starts as the lowest finite float
  float* total;    // of the weights; starts as 0
  float* rescale;  // gets the factor for what earlier weights have summed
};
void step_softmax(const SoftmaxStep& job);

// Both fill a panel: with `line` as each of its rows, or as each of its columns.
void repeat_as_rows(const float* line, int64_t rows, int64_t width, float* panel);
void repeat_as_columns(const float* line, int64_t rows, int64_t width, float* panel);

// As the op RowNorm. The output may be the input.
struct RowNormJob {
  const float* input;
  float* output;
  int64_t rows;
  int64_t width;
  bool centred;
  float epsilon;
  float least_divisor;
};
void normalise_rows(const RowNormJob& job);

}  // namespace cuboid::cpu::simd
