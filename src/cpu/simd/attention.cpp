#include "cpu/simd/attention.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_rows(const PanelProduct& job, int64_t first_row) {
  constexpr int64_t kWidth = kVectors * kLanes;
  float* const target = job.sums + (first_row * kWidth);
  const float* const addend = job.addend != nullptr ? job.addend + (first_row * kWidth) : nullptr;
  // A bias comes from far away. What follows this tile's is the next tile's.
  constexpr int64_t kLineFloats = 16;
  for (int64_t at = 0; addend != nullptr && addend != target && at < kRows * kWidth;
       at += kLineFloats)
    __builtin_prefetch(addend + (kRows * kWidth) + at);
  Vector sums[kRows][kVectors];
  const float* rows[kRows];
  CUBOID_UNROLLED
  for (int r = 0; r < kRows; ++r) {
    rows[r] = job.matrix + ((first_row + r) * job.row_stride);
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) sums[r][v] = splat(0);
  }
  const int64_t step = job.depth_stride;
  const float* const end = job.panel + (job.depth * kWidth);
  int64_t at = 0;
  for (const float* panel = job.panel; panel != end; panel += kWidth, at += step) {
    Vector line[kVectors];
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) line[v] = load(panel + (v * kLanes));
    CUBOID_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const Vector x = splat(rows[r][at]);
      CUBOID_UNROLLED
      for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::MulAdd(x, line[v], sums[r][v]);
    }
  }
  CUBOID_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    const Vector rescale = job.rescale != nullptr ? load(job.rescale + (v * kLanes)) : splat(1);
    CUBOID_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const int64_t own = (r * kWidth) + (v * kLanes);
      store(addend != nullptr ? hn::MulAdd(load(addend + own), rescale, sums[r][v]) : sums[r][v],
            target + own);
    }
  }
}

// Tiles of six rows, but for a rest of two, for which two tiles of four are faster.
template <int kVectors>
void multiply_vectors(const PanelProduct& job) {
  if constexpr (kVectors > 1) {
    if (job.width < kVectors * kLanes) return multiply_vectors<kVectors - 1>(job);
  }
  int64_t row = 0;
  for (; row + 6 <= job.rows && row + 8 != job.rows; row += 6) multiply_rows<6, kVectors>(job, row);
  for (; row + 4 <= job.rows; row += 4) multiply_rows<4, kVectors>(job, row);
  for (; row < job.rows; ++row) multiply_rows<1, kVectors>(job, row);
}

// exp(x) for x up to 0, good to 2e-7 where it matters. What is too small to count beside 1 is 0, so
// that no later product is subnormal.
HWY_INLINE Vector weight_of(Vector x) {
  const Vector log2_e = splat(1.44269504F);
  // Adding this leaves the nearest whole number, with the exponent's bias, in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, log2_e, rounder);
  const Vector fraction = hn::MulAdd(x, log2_e, hn::Sub(rounder, shifted));
  const Vector power =
      hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToSigned<Floats>(), shifted)));
  const Vector rest = polynomial(fraction, 1.32186722e-3F, 9.67169832e-3F, 5.55089302e-2F,
                                 0.240222380F, 0.693146884F, 1.0F);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-60)), hn::Mul(rest, power));
}

template <int kVectors>
void step_vectors(const SoftmaxStep& job) {
  if constexpr (kVectors > 1) {
    if (job.width < kVectors * kLanes) return step_vectors<kVectors - 1>(job);
  }
  constexpr int64_t kWidth = kVectors * kLanes;
  float* const end = job.scores + (job.keys * kWidth);
  Vector highest[kVectors];
  Vector total[kVectors];
  CUBOID_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    highest[v] = load(job.highest + (v * kLanes));
    total[v] = splat(0);
  }
  // Whether or not a NaN wins here, its own weight is NaN.
  for (const float* row = job.scores; row != end; row += kWidth) {
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) highest[v] = hn::Max(load(row + (v * kLanes)), highest[v]);
  }
  for (float* row = job.scores; row != end; row += kWidth) {
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      const Vector weight = weight_of(hn::Sub(load(row + (v * kLanes)), highest[v]));
      total[v] = hn::Add(total[v], weight);
      store(weight, row + (v * kLanes));
    }
  }
  CUBOID_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    const int64_t at = v * kLanes;
    const Vector rescale = weight_of(hn::Sub(load(job.highest + at), highest[v]));
    store(rescale, job.rescale + at);
    store(highest[v], job.highest + at);
    store(hn::MulAdd(load(job.total + at), rescale, total[v]), job.total + at);
  }
}

// The mean of function(x) over a row.
template <typename Function>
HWY_INLINE float mean_of(const float* row, int64_t width, Function function) {
  Vector sum = splat(0);
  int64_t at = 0;
  for (; at + kLanes <= width; at += kLanes) sum = hn::Add(sum, function(load(row + at)));
  if (const int64_t rest = width - at; rest > 0)
    sum = hn::Add(sum, keep_first(function(load_first(row + at, rest)), rest, splat(0)));
  return sum_of_lanes(sum) / static_cast<float>(width);
}

}  // namespace

void multiply_panel_any(const PanelProduct& job) { multiply_vectors<kTileVectors>(job); }
void step_softmax_any(const SoftmaxStep& job) { step_vectors<kTileVectors>(job); }

void repeat_as_rows_any(const float* line, int64_t rows, int64_t width, float* panel) {
  for (int64_t at = 0; at < width; at += kLanes) {
    const Vector part = load(line + at);
    for (int64_t row = 0; row < rows; ++row) store(part, panel + (row * width) + at);
  }
}

void repeat_as_columns_any(const float* line, int64_t rows, int64_t width, float* panel) {
  for (int64_t row = 0; row < rows; ++row) {
    const Vector value = splat(line[row]);
    for (int64_t at = 0; at < width; at += kLanes) store(value, panel + (row * width) + at);
  }
}

// The mean is taken about the first element, so that a large one costs the variance nothing.
void normalise_rows_any(const RowNormJob& job) {
  const int64_t width = job.width;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* x = job.input + (row * width);
    float* y = job.output + (row * width);
    const Vector pivot = splat(job.centred ? x[0] : 0);
    const Vector excess = splat(
        job.centred ? mean_of(x, width, [&](Vector v) HWY_ATTR { return hn::Sub(v, pivot); }) : 0);
    const auto centred = [&](Vector v) HWY_ATTR { return hn::Sub(hn::Sub(v, pivot), excess); };
    const float variance =
        mean_of(x, width, [&](Vector v) HWY_ATTR { return hn::Mul(centred(v), centred(v)); });
    const Vector scale = splat(1 / std::max(std::sqrt(variance + job.epsilon), job.least_divisor));
    int64_t at = 0;
    for (; at + kLanes <= width; at += kLanes) store(hn::Mul(centred(load(x + at)), scale), y + at);
    if (const int64_t rest = width - at; rest > 0)
      store_first(hn::Mul(centred(load_first(x + at, rest)), scale), y + at, rest);
  }
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(multiply_panel_any);
HWY_EXPORT(step_softmax_any);
HWY_EXPORT(repeat_as_rows_any);
HWY_EXPORT(repeat_as_columns_any);
HWY_EXPORT(normalise_rows_any);

void multiply_panel(const PanelProduct& job) { HWY_DYNAMIC_DISPATCH(multiply_panel_any)(job); }
void step_softmax(const SoftmaxStep& job) { HWY_DYNAMIC_DISPATCH(step_softmax_any)(job); }
void repeat_as_rows(const float* line, int64_t rows, int64_t width, float* panel) {
  HWY_DYNAMIC_DISPATCH(repeat_as_rows_any)(line, rows, width, panel);
}
void repeat_as_columns(const float* line, int64_t rows, int64_t width, float* panel) {
  HWY_DYNAMIC_DISPATCH(repeat_as_columns_any)(line, rows, width, panel);
}
void normalise_rows(const RowNormJob& job) { HWY_DYNAMIC_DISPATCH(normalise_rows_any)(job); }

}  // namespace cuboid::cpu::simd
#endif
