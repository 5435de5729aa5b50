#include "cpu/simd/reductions.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reductions.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

// Rows are read this many at a time: few enough streams for the prefetcher to follow.
constexpr int64_t kRowsAtOnce = 8;

template <Fold kFold>
HWY_INLINE Vector combine(Vector a, Vector b) {
  if constexpr (kFold == Fold::kSum) return hn::Add(a, b);
  return kFold == Fold::kMax ? maximum(a, b) : minimum(a, b);
}

template <Fold kFold>
void fold_columns_by(const Rows& rows, float* totals) {
  for (int64_t top = 0; top < rows.count; top += kRowsAtOnce) {
    const int64_t height = std::min(kRowsAtOnce, rows.count - top);
    for (int64_t at = 0; at < rows.width; at += kLanes) {
      const int64_t lanes = std::min(kLanes, rows.width - at);
      const float* column = rows.data + (top * rows.stride) + at;
      Vector total = load_first(column, lanes);
      for (int64_t row = 1; row < height; ++row) {
        total = combine<kFold>(load_first(column + (row * rows.stride), lanes), total);
      }
      store_first(combine<kFold>(load_first(totals + at, lanes), total), totals + at, lanes);
    }
  }
}

template <Fold kFold>
float fold_line_by(const float* values, int64_t count) {
  const Vector identity =
      splat(kFold == Fold::kSum ? 0 : (kFold == Fold::kMax ? -HUGE_VALF : HUGE_VALF));
  Vector total = identity;
  for (int64_t at = 0; at < count; at += kLanes) {
    const int64_t lanes = std::min(kLanes, count - at);
    total = combine<kFold>(keep_first(load_first(values + at, lanes), lanes, identity), total);
  }
  if constexpr (kFold == Fold::kSum) return sum_of_lanes(total);
  if (!hn::AllFalse(Floats(), hn::IsNaN(total))) return NAN;
  return hn::GetLane(kFold == Fold::kMax ? hn::MaxOfLanes(Floats(), total)
                                         : hn::MinOfLanes(Floats(), total));
}

// Kahan's summation, as a softmax may run over a whole volume.
struct CompensatedSum {
  Vector sum;
  Vector excess;

  HWY_INLINE void add(Vector term) {
    const Vector corrected = hn::Sub(term, excess);
    const Vector next = hn::Add(sum, corrected);
    excess = hn::Sub(hn::Sub(next, sum), corrected);
    sum = next;
  }
};

}  // namespace

void fold_columns_any(Fold fold, const Rows& rows, float* totals) {
  if (fold == Fold::kSum) return fold_columns_by<Fold::kSum>(rows, totals);
  if (fold == Fold::kMax) return fold_columns_by<Fold::kMax>(rows, totals);
  fold_columns_by<Fold::kMin>(rows, totals);
}

void fold_column_deviations_any(const Rows& rows, const float* centres, float* sums,
                                float* squares) {
  for (int64_t top = 0; top < rows.count; top += kRowsAtOnce) {
    const int64_t height = std::min(kRowsAtOnce, rows.count - top);
    for (int64_t at = 0; at < rows.width; at += kLanes) {
      const int64_t lanes = std::min(kLanes, rows.width - at);
      const float* column = rows.data + (top * rows.stride) + at;
      const Vector centre = load_first(centres + at, lanes);
      Vector sum = splat(0);
      Vector square = splat(0);
      for (int64_t row = 0; row < height; ++row) {
        const Vector deviation = hn::Sub(load_first(column + (row * rows.stride), lanes), centre);
        sum = hn::Add(sum, deviation);
        square = hn::MulAdd(deviation, deviation, square);
      }
      store_first(hn::Add(load_first(sums + at, lanes), sum), sums + at, lanes);
      store_first(hn::Add(load_first(squares + at, lanes), square), squares + at, lanes);
    }
  }
}

float fold_line_any(Fold fold, const float* values, int64_t count) {
  if (fold == Fold::kSum) return fold_line_by<Fold::kSum>(values, count);
  if (fold == Fold::kMax) return fold_line_by<Fold::kMax>(values, count);
  return fold_line_by<Fold::kMin>(values, count);
}

Deviations fold_line_deviations_any(const float* values, int64_t count, float centre) {
  Vector sum = splat(0);
  Vector square = splat(0);
  for (int64_t at = 0; at < count; at += kLanes) {
    const int64_t lanes = std::min(kLanes, count - at);
    const Vector deviation =
        keep_first(hn::Sub(load_first(values + at, lanes), splat(centre)), lanes, splat(0));
    sum = hn::Add(sum, deviation);
    square = hn::MulAdd(deviation, deviation, square);
  }
  return {sum_of_lanes(sum), sum_of_lanes(square)};
}

void softmax_along_rows_any(const Rows& rows, bool logarithm, float* output) {
  for (int64_t row = 0; row < rows.count; ++row) {
    const float* x = rows.data + (row * rows.stride);
    float* y = output + (row * rows.stride);
    const Vector peak = splat(fold_line_by<Fold::kMax>(x, rows.width));
    CompensatedSum total{splat(0), splat(0)};
    for (int64_t at = 0; at < rows.width; at += kLanes) {
      const int64_t lanes = std::min(kLanes, rows.width - at);
      const Vector shifted = hn::Sub(load_first(x + at, lanes), peak);
      const Vector power = keep_first(exponential(shifted), lanes, splat(0));
      total.add(power);
      store_first(logarithm ? shifted : power, y + at, lanes);
    }
    const float sum = sum_of_lanes(total.sum);
    const Vector factor = splat(logarithm ? 1 : 1 / sum);
    const Vector offset = splat(logarithm ? -std::log(sum) : 0);
    for (int64_t at = 0; at < rows.width; at += kLanes) {
      const int64_t lanes = std::min(kLanes, rows.width - at);
      store_first(hn::MulAdd(load_first(y + at, lanes), factor, offset), y + at, lanes);
    }
  }
}

void softmax_along_columns_any(const Rows& rows, bool logarithm, float* output) {
  const int64_t end = rows.count * rows.stride;
  for (int64_t column = 0; column < rows.width; column += kLanes) {
    const int64_t lanes = std::min(kLanes, rows.width - column);
    const float* x = rows.data + column;
    float* y = output + column;
    Vector peak = splat(-HUGE_VALF);
    for (int64_t at = 0; at < end; at += rows.stride)
      peak = maximum(load_first(x + at, lanes), peak);
    CompensatedSum total{splat(0), splat(0)};
    for (int64_t at = 0; at < end; at += rows.stride) {
      const Vector shifted = hn::Sub(load_first(x + at, lanes), peak);
      const Vector power = exponential(shifted);
      total.add(power);
      store_first(logarithm ? shifted : power, y + at, lanes);
    }
    const Vector factor = logarithm ? splat(1) : hn::Div(splat(1), total.sum);
    float offsets[kLanes] = {};
    if (logarithm) {
      store(total.sum, offsets);
      for (float& offset : offsets) offset = -std::log(offset);
    }
    for (int64_t at = 0; at < end; at += rows.stride) {
      store_first(hn::MulAdd(load_first(y + at, lanes), factor, load(offsets)), y + at, lanes);
    }
  }
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(fold_columns_any);
HWY_EXPORT(fold_column_deviations_any);
HWY_EXPORT(fold_line_any);
HWY_EXPORT(fold_line_deviations_any);
HWY_EXPORT(softmax_along_rows_any);
HWY_EXPORT(softmax_along_columns_any);

void fold_columns(Fold fold, const Rows& rows, float* totals) {
  HWY_DYNAMIC_DISPATCH(fold_columns_any)(fold, rows, totals);
}

void fold_column_deviations(const Rows& rows, const float* centres, float* sums, float* squares) {
  HWY_DYNAMIC_DISPATCH(fold_column_deviations_any)(rows, centres, sums, squares);
}

float fold_line(Fold fold, const float* values, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(fold_line_any)(fold, values, count);
}

Deviations fold_line_deviations(const float* values, int64_t count, float centre) {
  return HWY_DYNAMIC_DISPATCH(fold_line_deviations_any)(values, count, centre);
}

void softmax_along_rows(const Rows& rows, bool logarithm, float* output) {
  HWY_DYNAMIC_DISPATCH(softmax_along_rows_any)(rows, logarithm, output);
}

void softmax_along_columns(const Rows& rows, bool logarithm, float* output) {
  HWY_DYNAMIC_DISPATCH(softmax_along_columns_any)(rows, logarithm, output);
}

}  // namespace cuboid::cpu::simd
#endif
