#include "cpu/simd/depthwise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/affine-inl.hpp"
#include "cpu/simd/levels-inl.hpp"
#include "cpu/simd/lookahead-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

// Else the compiler works out each load's offset beforehand, and runs out of registers for them.
template <typename T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// A voxel's last vector runs on into the next voxel, as far as the row goes.
template <typename Read>
HWY_INLINE void copy_voxels(const StagedRow& row, const Read& read) {
  const int64_t channels = row.channels, stride = row.vector_stride;
  const int64_t total = row.voxels * channels;
  float* voxel = row.target + (row.before * kLanes);
  for (int64_t first = 0; first < total; first += channels, voxel += kLanes) {
    float* target = voxel;
    for (int64_t at = first; at < first + channels; at += kLanes, target += stride)
      store(at + kLanes <= total ? read(at, kLanes) : read(at, total - at), target);
  }
}

template <int kTaps, int kStride, int kColumns>
HWY_INLINE void convolve_tile(std::span<const TapRow> taps, int64_t input, int64_t weight,
                              Vector (&sums)[kColumns], Fetcher& fetcher) {
  CUBOID_UNROLLED
  for (int x = 0; x < kColumns; ++x) sums[x] = splat(0);
  for (const TapRow row : taps) {
    fetcher.take_turn();
    const float* inputs = opaque(row.inputs + input);
    const float* own_weights = opaque(row.weights + weight);
    Vector weights[kTaps];
    CUBOID_UNROLLED
    for (int tap = 0; tap < kTaps; ++tap) weights[tap] = load(own_weights + (tap * kLanes));
#pragma GCC unroll 40
    for (int column = 0; column < ((kColumns - 1) * kStride) + kTaps; ++column) {
      const Vector value = held(load(inputs + (column * kLanes)));
      CUBOID_UNROLLED
      for (int tap = 0; tap < kTaps; ++tap) {
        const int x = (column - tap) / kStride;
        if (column >= tap && (column - tap) % kStride == 0 && x < kColumns)
          sums[x] = hn::MulAdd(value, weights[tap], sums[x]);
      }
    }
  }
}

// Stores the first `columns` sums, and returns their total.
template <Affine::Activation kActivation, int kColumns>
HWY_INLINE Vector store_tile(const Vector (&sums)[kColumns], const AffineVector& affine,
                             int64_t columns, int64_t lanes, int64_t channels, float* target) {
  Vector total = splat(0);
  CUBOID_UNROLLED
  for (int x = 0; x < kColumns; ++x, target = opaque(target + channels)) {
    if (x == columns) break;
    const Vector result = affine.activated(affine.shifted(sums[x]), kActivation);
    store_first(result, target, lanes);
    total = hn::Add(total, result);
  }
  return total;
}

template <int kTaps, int kStride, int kColumns>
void convolve(const DepthwiseBand& given) {
  using enum Affine::Activation;
  const DepthwiseBand band = given;
  const Affine::Activation activation = band.affine->activation;
  const int64_t vectors = (band.channels + kLanes - 1) / kLanes;
  const int64_t tiles = vectors * band.rows * ((band.columns + kColumns - 1) / kColumns);
  Fetcher fetcher(band.lookaheads, std::max<int64_t>(tiles * std::ssize(band.taps), 1));
  for (int64_t vector = 0; vector < vectors; ++vector) {
    const int64_t channel = vector * kLanes, lanes = std::min(kLanes, band.channels - channel);
    const AffineVector affine(*band.affine, channel, lanes);
    Vector total = splat(0);
    for (int64_t y = 0; y < band.rows; ++y) {
      for (int64_t x = 0; x < band.columns; x += kColumns) {
        Vector sums[kColumns];
        convolve_tile<kTaps, kStride>(
            band.taps,
            (vector * band.vector_stride) + (y * band.row_stride) + (x * kStride * kLanes),
            vector * band.weights_stride, sums, fetcher);
        float* target =
            band.results + (y * band.results_row_stride) + (x * band.channels) + channel;
        const int64_t left = band.columns - x;
        total = hn::Add(total,
                        activation == kNone
                            ? store_tile<kNone>(sums, affine, left, lanes, band.channels, target)
                        : activation == kRelu
                            ? store_tile<kRelu>(sums, affine, left, lanes, band.channels, target)
                            : store_tile<kLeaky>(sums, affine, left, lanes, band.channels, target));
      }
    }
    if (band.totals == nullptr) continue;
    float each[kLanes];
    store(total, each);
    for (int64_t lane = 0; lane < kLanes; ++lane) band.totals[channel + lane] += each[lane];
  }
}

template <int kTaps, int kStride>
DepthwiseTile tile_for(int64_t columns) {
  if constexpr (kTileVectors == 4 && kTaps == 3) {
    if (columns % 14 == 0) return {14, convolve<kTaps, kStride, 14>};
  }
  if ((columns + 6) / 7 == (columns + 7) / 8) return {7, convolve<kTaps, kStride, 7>};
  return {8, convolve<kTaps, kStride, 8>};
}

template <int kTaps>
DepthwiseTile tile_for(int64_t taps, int64_t stride, int64_t columns) {
  if constexpr (kTaps > 1) {
    if (taps < kTaps) return tile_for<kTaps - 2>(taps, stride, columns);
  }
  return stride == 1 ? tile_for<kTaps, 1>(columns) : tile_for<kTaps, 2>(columns);
}

}  // namespace

void stage_row_any(const StagedRow& row) {
  float* target = row.target;
  for (int64_t channel = 0; channel < row.channels;
       channel += kLanes, target += row.vector_stride) {
    for (int64_t x = 0; x < row.before; ++x) store(splat(0), target + (x * kLanes));
    for (int64_t x = row.before + row.voxels, end = x + row.after; x < end; ++x)
      store(splat(0), target + (x * kLanes));
  }
  if (row.source == nullptr) return;
  if (!row.levels) {
    const auto* source = static_cast<const float*>(row.source);
    return copy_voxels(row, [&](int64_t at, int64_t lanes) HWY_ATTR {
      return lanes == kLanes ? load(source + at) : load_first(source + at, lanes);
    });
  }
  const auto* source = static_cast<const uint8_t*>(row.source);
  const Vector zero_point = splat(row.levels->zero_point), scale = splat(row.levels->scale);
  copy_voxels(row, [&, are_signed = row.levels->are_signed](int64_t at, int64_t lanes) HWY_ATTR {
    return hn::Mul(hn::Sub(load_levels(source + at, are_signed, lanes), zero_point), scale);
  });
}

DepthwiseTile depthwise_tile_any(int64_t taps, int64_t stride, int64_t columns) {
  return tile_for<7>(taps, stride, columns);
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(stage_row_any);
HWY_EXPORT(depthwise_tile_any);

void stage_row(const StagedRow& row) { HWY_DYNAMIC_DISPATCH(stage_row_any)(row); }

DepthwiseTile depthwise_tile(int64_t taps, int64_t stride, int64_t columns) {
  return HWY_DYNAMIC_DISPATCH(depthwise_tile_any)(taps, stride, columns);
}

}  // namespace cuboid::cpu::simd
#endif
