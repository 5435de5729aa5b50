#include "cpu/simd/products.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

// BF16 is an extension of AVX-512, which this Highway lacks.
#if HWY_TARGET <= HWY_AVX3
constexpr bool kMayHaveBf16 = true;

bool has_bf16() {
  unsigned a = 0;
  unsigned others = 0;
  return __get_cpuid_count(7, 1, &a, &others, &others, &others) != 0 && (a & bit_AVX512BF16) != 0;
}

HWY_INLINE Vector add_pair_products(Vector a, Vector b, Vector sums) {
  auto raw = sums.raw;
  asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return Vector{raw};
}

HWY_INLINE Vector rounded_pairs(Vector low, Vector high) {
  asm("vcvtne2ps2bf16 %0, %1, %0" : "+v"(low.raw) : "v"(high.raw));
  return low;
}
#else  // never run
constexpr bool kMayHaveBf16 = false;
bool has_bf16() { return false; }
HWY_INLINE Vector add_pair_products(Vector /*a*/, Vector /*b*/, Vector sums) { return sums; }
HWY_INLINE Vector rounded_pairs(Vector low, Vector /*high*/) { return low; }
#endif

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
template <int kRows, int kVectors, bool kIsBf16>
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
  const auto* coming = static_cast<const char*>(job.coming != nullptr ? job.coming : job.panel);
  const int64_t coming_step_bytes = job.coming_step_bytes;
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
        for (int v = 0; v < kVectors; ++v) {
          Vector& sum = sums[copy][r][v];
          sum = kIsBf16 ? add_pair_products(x, weights[v], sum) : hn::MulAdd(x, weights[v], sum);
        }
      }
    };
    int64_t term = 0;
    // Unrolling a full tile would make the compiler spill its sums.
    for (; term + kCopies <= depth; term += kCopies, panel += kCopies * kWidth) {
      if constexpr (kVectors > 1) {
        prefetch(coming);
        coming += coming_step_bytes;
      }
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
TileFunction tile_of(int rows, int vectors, bool is_bf16) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return tile_of<kRows - 1, kVectors>(rows, vectors, is_bf16);
  }
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tile_of<kRows, kVectors - 1>(rows, vectors, is_bf16);
  }
  return is_bf16 ? multiply_tile<kRows, kVectors, kMayHaveBf16>
                 : multiply_tile<kRows, kVectors, false>;
}

// With 32 registers, more sums share each load.
constexpr int kNarrowFilters = kTileVectors == 4 ? 8 : 6;
constexpr int kNarrowVectors = kTileVectors == 4 ? 3 : 2;

template <int kFilters, int kVectors>
HWY_NOINLINE void narrow_tile(const NarrowProduct& job, int64_t first, int64_t voxel) {
  Vector sums[kFilters][kVectors];
  CUBOID_UNROLLED
  for (int i = 0; i < kFilters * kVectors; ++i) sums[i / kVectors][i % kVectors] = splat(0);
  const float* weights = job.weights + first;
  const float* planes = job.planes + voxel;
  const int64_t filters = job.filters;
  for (const int32_t *offset = job.offsets, *end = offset + job.terms; offset != end;
       ++offset, weights += filters) {
    Vector inputs[kVectors];
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) inputs[v] = held(load(planes + *offset + (v * kLanes)));
    CUBOID_UNROLLED
    for (int f = 0; f < kFilters; ++f) {
      const Vector weight = splat(weights[f]);
      CUBOID_UNROLLED
      for (int v = 0; v < kVectors; ++v) sums[f][v] = hn::MulAdd(inputs[v], weight, sums[f][v]);
    }
  }
  float* target = job.sums + (first * job.sums_stride) + voxel;
  CUBOID_UNROLLED
  for (int f = 0; f < kFilters; ++f, target += job.sums_stride) {
    CUBOID_UNROLLED
    for (int v = 0; v < kVectors; ++v) store(sums[f][v], target + (v * kLanes));
  }
}

template <int kFilters>
void narrow_group(const NarrowProduct& job, int64_t first, int64_t count) {
  if constexpr (kFilters > 1) {
    if (count < kFilters) return narrow_group<kFilters - 1>(job, first, count);
  }
  // Pairs of the wider tiles, so that whole pairs of vectors remain.
  constexpr int64_t kWide = kNarrowVectors * kLanes;
  int64_t voxel = 0;
  for (; voxel + (2 * kWide) - (2 * kLanes) < job.voxels; voxel += 2 * kWide) {
    narrow_tile<kFilters, kNarrowVectors>(job, first, voxel);
    narrow_tile<kFilters, kNarrowVectors>(job, first, voxel + kWide);
  }
  for (; voxel < job.voxels; voxel += 2 * kLanes) narrow_tile<kFilters, 2>(job, first, voxel);
}

}  // namespace

Widths widths_any() { return {static_cast<int>(kLanes), kTileVectors}; }

TileFunction tile_function_any(int rows, int vectors, bool is_bf16) {
  return tile_of<kTileRows, kTileVectors>(rows, vectors, is_bf16);
}

bool multiplies_bf16_any() {
  static const bool is_there = has_bf16();
  return is_there;
}

void round_to_bf16_any(const float* floats, float* pairs, int64_t count) {
  for (; count >= kLanes; count -= kLanes, floats += 2 * kLanes, pairs += kLanes)
    store(rounded_pairs(load(floats), load(floats + kLanes)), pairs);
  if (count == 0) return;
  const Vector high =
      2 * count > kLanes ? load_first(floats + kLanes, (2 * count) - kLanes) : splat(0);
  store_first(rounded_pairs(load_first(floats, std::min(2 * count, kLanes)), high), pairs, count);
}

void finish_any(const Finish& job) {
  for (int64_t index = 0; index < job.vectors; ++index) finish_vector(job, index);
}

void multiply_narrow_any(const NarrowProduct& job) {
  const int64_t groups = (job.filters + kNarrowFilters - 1) / kNarrowFilters;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t first = job.filters * group / groups;
    narrow_group<kNarrowFilters>(job, first, (job.filters * (group + 1) / groups) - first);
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
HWY_EXPORT(multiplies_bf16_any);
HWY_EXPORT(round_to_bf16_any);
HWY_EXPORT(finish_any);
HWY_EXPORT(multiply_narrow_any);

Widths widths() { return HWY_DYNAMIC_DISPATCH(widths_any)(); }
TileFunction tile_function(int rows, int vectors, bool is_bf16) {
  return HWY_DYNAMIC_DISPATCH(tile_function_any)(rows, vectors, is_bf16);
}
bool multiplies_bf16() { return HWY_DYNAMIC_DISPATCH(multiplies_bf16_any)(); }
void round_to_bf16(const float* floats, float* pairs, int64_t count) {
  HWY_DYNAMIC_DISPATCH(round_to_bf16_any)(floats, pairs, count);
}
void finish(const Finish& job) { HWY_DYNAMIC_DISPATCH(finish_any)(job); }
void multiply_narrow(const NarrowProduct& job) { HWY_DYNAMIC_DISPATCH(multiply_narrow_any)(job); }

}  // namespace cuboid::cpu::simd
#endif
