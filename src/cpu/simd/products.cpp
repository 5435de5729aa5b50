#include "cpu/simd/products.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/affine-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

// Straight from the registers, so that the stores overlap the next tile's arithmetic.
template <Affine::Activation kActivation, int kRows, int kVectors>
HWY_INLINE void write_tile(const TileProduct& job, Vector (&sums)[kRows][kVectors]) {
  const PanelEpilogue& epilogue = *job.epilogue;
  const float* const residual = epilogue.affine->residual;
  float* const output = epilogue.output;
  const int64_t filters = epilogue.filters;
  AffineVector affine({.slope = epilogue.affine->slope}, 0, kLanes);
  CUBOID_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    affine.scale = load(epilogue.scales + (v * kLanes));
    affine.shift = load(epilogue.shifts + (v * kLanes));
    int64_t at = job.first_float + epilogue.channels[v];
    CUBOID_UNROLLED
    for (int r = 0; r < kRows; ++r, at += filters) {
      Vector x = affine.shifted(sums[r][v]);
      if (residual != nullptr) x = hn::Add(x, load(residual + at));
      sums[r][v] = affine.activated(x, kActivation);
    }
  }
  // After all the loads, since rows 4 KiB apart would make a load wait for the store before it.
  float* row = output + job.first_float;
  CUBOID_UNROLLED
  for (int r = 0; r < kRows; ++r, row += filters) {
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) store(sums[r][v], row + epilogue.channels[v]);
  }
}

// A tile of few sums alternates between copies of them, to hide the latency of a multiply-add.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const TileProduct& job) {
  constexpr int kCopies = kRows * kVectors <= 6 ? 2 : 1;
  constexpr int64_t kWidth = kVectors * kLanes;
  Vector sums[kCopies][kRows][kVectors];
  CUBOID_UNROLLED
  for (int r = 0; r < kRows; ++r) {
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      sums[kCopies - 1][r][v] = splat(0);
      sums[0][r][v] =
          job.accumulates ? load(job.sums + (r * job.sums_stride) + (v * kLanes)) : splat(0);
    }
  }
  const int64_t depth = job.depth;
  const Stretch* const end = job.stretches + job.stretch_count;
  for (const Stretch* stretch = job.stretches; stretch != end; ++stretch) {
    const float* panel = job.panel + (stretch->first_term * kWidth);
    const float* rows[kRows];
    CUBOID_UNROLLED
    for (int r = 0; r < kRows; ++r) rows[r] = stretch->rows[r];
    const auto add_term = [&](int copy, int64_t term, int ahead) HWY_ATTR {
      Vector weights[kVectors];
      CUBOID_UNROLLED
      for (int v = 0; v < kVectors; ++v) weights[v] = load(panel + (ahead * kWidth) + (v * kLanes));
      CUBOID_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const Vector x = splat(rows[r][term + ahead]);
        CUBOID_UNROLLED
        for (int v = 0; v < kVectors; ++v)
          sums[copy][r][v] = hn::MulAdd(x, weights[v], sums[copy][r][v]);
      }
    };
    int64_t term = 0;
    // Unrolling a full tile would make the compiler spill its sums.
    for (; term + kCopies <= depth; term += kCopies, panel += kCopies * kWidth) {
      add_term(0, term, 0);
      if constexpr (kCopies > 1) add_term(1, term, 1);
    }
    if (kCopies > 1 && term < depth) add_term(0, term, 0);
  }
  CUBOID_UNROLLED
  for (int r = 0; r < (kCopies - 1) * kRows; ++r) {
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v)
      sums[0][r][v] = hn::Add(sums[0][r][v], sums[kCopies - 1][r][v]);
  }
  if (job.epilogue != nullptr) {
    using enum Affine::Activation;
    const Affine::Activation activation = job.epilogue->affine->activation;
    if (activation == kNone) return write_tile<kNone>(job, sums[0]);
    return activation == kRelu ? write_tile<kRelu>(job, sums[0]) : write_tile<kLeaky>(job, sums[0]);
  }
  float* target = job.sums;
  const int64_t stride = job.sums_stride;
  CUBOID_UNROLLED
  for (int r = 0; r < kRows; ++r) {
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      store(sums[0][r][v], target + (r * stride) + (v * kLanes));
    }
  }
}

template <int kRows, int kVectors>
TileFunction tile_of(int rows, int vectors) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_of<kRows - 1, kVectors>(rows, vectors);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tile_of<kRows, kVectors - 1>(rows, vectors);
  }
  return multiply_tile<kRows, kVectors>;
}

// Sums in float about the first value, which is near enough to the rest.
struct Spread {
  Vector pivot;
  Vector sum;
  Vector squares;
  int count = 0;

  // An implicit constructor would not be compiled for this instruction set.
  HWY_INLINE Spread() : pivot(splat(0)), sum(pivot), squares(pivot) {}

  HWY_INLINE void add(Vector x) {
    if (count++ == 0) pivot = x;
    const Vector distance = hn::Sub(x, pivot);
    sum = hn::Add(sum, distance);
    squares = hn::MulAdd(distance, distance, squares);
  }

  HWY_INLINE void add_to(LaneSums& total) const {
    float parts[3][kLanes];
    store(pivot, parts[0]);
    store(sum, parts[1]);
    store(squares, parts[2]);
    if (total.count == 0) std::copy_n(parts[0], kLanes, total.centre);
    total.count += count;
    for (int lane = 0; lane < kLanes; ++lane) {
      const double gap = parts[0][lane] - total.centre[lane];
      total.sum[lane] += parts[1][lane] + (count * gap);
      total.squares[lane] += parts[2][lane] + (gap * ((2.0 * parts[1][lane]) + (count * gap)));
    }
  }
};

template <bool kMeasures, bool kIsWhole>
HWY_INLINE void finish_vector(const Finish job, int64_t index) {
  const int64_t lanes = kIsWhole ? kLanes : job.filters;
  const int64_t channel =
      kIsWhole ? std::min((job.first_vector + index) * kLanes, job.filters - kLanes) : 0;
  const AffineVector affine(*job.epilogue, channel, lanes);
  const Affine::Activation activation = job.epilogue->activation;
  const float* residual = job.epilogue->residual;
  const float* source = job.sums + (index * kLanes);
  Spread spread;
  for (int64_t row = 0; row < job.rows; ++row, source += job.sums_stride) {
    const int64_t voxel = job.voxels != nullptr ? job.voxels[row] : job.first_voxel + row;
    if (voxel < 0) continue;
    const int64_t at = (voxel * job.filters) + channel;
    Vector x = affine.shifted(load(source));
    if (residual != nullptr)
      x = hn::Add(x, kIsWhole ? load(residual + at) : load_first(residual + at, lanes));
    x = affine.activated(x, activation);
    store_first(x, job.output + at, lanes);
    if constexpr (kMeasures) spread.add(x);
  }
  if constexpr (kMeasures) spread.add_to(job.statistics[job.first_vector + index]);
}

template <int kFilters>
HWY_NOINLINE void narrow_filters(const NarrowProduct job, int64_t first) {
  for (int64_t voxel = 0; voxel < job.voxels; voxel += 2 * kLanes) {
    Vector sums[kFilters][2];
    CUBOID_UNROLLED
    for (int f = 0; f < kFilters; ++f) sums[f][0] = sums[f][1] = splat(0);
    const float* weights = job.weights + first;
    const float* planes = job.planes + voxel;
    for (int64_t term = 0; term < job.terms; ++term, weights += job.filters) {
      const Vector left = load(planes + job.offsets[term]);
      const Vector right = load(planes + job.offsets[term] + kLanes);
      CUBOID_UNROLLED
      for (int f = 0; f < kFilters; ++f) {
        const Vector weight = splat(weights[f]);
        sums[f][0] = hn::MulAdd(left, weight, sums[f][0]);
        sums[f][1] = hn::MulAdd(right, weight, sums[f][1]);
      }
    }
    CUBOID_UNROLLED
    for (int f = 0; f < kFilters; ++f) {
      store(sums[f][0], job.sums + ((first + f) * job.sums_stride) + voxel);
      store(sums[f][1], job.sums + ((first + f) * job.sums_stride) + voxel + kLanes);
    }
  }
}

template <int kFilters>
void narrow_group(const NarrowProduct& job, int64_t first, int64_t count) {
  if constexpr (kFilters > 1) {
    if (count < kFilters) return narrow_group<kFilters - 1>(job, first, count);
  }
  narrow_filters<kFilters>(job, first);
}

}  // namespace

Widths widths_any() { return {static_cast<int>(kLanes), kTileVectors}; }

TileFunction tile_function_any(int rows, int vectors) {
  return tile_of<kTileRows, kTileVectors>(rows, vectors);
}

void finish_any(const Finish& job) {
  for (int64_t index = 0; index < job.vectors; ++index) {
    if (job.filters < kLanes) {
      job.statistics != nullptr ? finish_vector<true, false>(job, index)
                                : finish_vector<false, false>(job, index);
    } else {
      job.statistics != nullptr ? finish_vector<true, true>(job, index)
                                : finish_vector<false, true>(job, index);
    }
  }
}

void multiply_narrow_any(const NarrowProduct& job) {
  const int64_t groups = (job.filters + kTileRows - 1) / kTileRows;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t first = job.filters * group / groups;
    narrow_group<kTileRows>(job, first, (job.filters * (group + 1) / groups) - first);
  }
  const Affine epilogue = *job.epilogue;
  AffineVector affine({.slope = epilogue.slope}, 0, kLanes);
  for (int64_t filter = 0; filter < job.filters; ++filter) {
    const auto own = [&](const float* values, float usual) {
      return values != nullptr ? values[filter] : usual;
    };
    affine.scale = splat(own(epilogue.scale, 1));
    affine.shift = splat(own(epilogue.shifts[0], 0) + own(epilogue.shifts[1], 0));
    float* const sums = job.sums + (filter * job.sums_stride);
    for (int64_t voxel = 0, end = job.voxels; voxel < end; voxel += kLanes) {
      store(affine.activated(affine.shifted(load(sums + voxel)), epilogue.activation),
            sums + voxel);
    }
  }
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(widths_any);
HWY_EXPORT(tile_function_any);
HWY_EXPORT(finish_any);
HWY_EXPORT(multiply_narrow_any);

Widths widths() { return HWY_DYNAMIC_DISPATCH(widths_any)(); }
TileFunction tile_function(int rows, int vectors) {
  return HWY_DYNAMIC_DISPATCH(tile_function_any)(rows, vectors);
}
void finish(const Finish& job) { HWY_DYNAMIC_DISPATCH(finish_any)(job); }
void multiply_narrow(const NarrowProduct& job) { HWY_DYNAMIC_DISPATCH(multiply_narrow_any)(job); }

}  // namespace cuboid::cpu::simd
#endif
