#include "cpu/simd/sliding.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/sliding.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

// One vector of channels of kVoxels outputs. Of the columns under them, those from `first` up to
// `end` are in the input, and `offset` leads from a line's start to the first of these.
template <int kSize, int kStride, int kVoxels, bool kIsInside>
struct Tile {
  static constexpr int kColumns = ((kVoxels - 1) * kStride) + kSize;
  int64_t first;
  int64_t end;
  int64_t offset;
  int64_t channel;

  HWY_INLINE bool has(int column) const {
    if (kIsInside) return true;
    return column < kSize - 1 ? column >= first : column <= kColumns - kSize || column < end;
  }

  HWY_INLINE void convolve(const SlidingRow& row, Vector* results) const {
    const int64_t channels = row.channels;
    CUBOID_UNROLLED
    for (int v = 0; v < kVoxels; ++v) results[v] = splat(0);
    for (const Line line : row.lines) {
      Vector weights[kSize];
      CUBOID_UNROLLED
      for (int tap = 0; tap < kSize; ++tap)
        weights[tap] = load(line.weights + (tap * channels) + channel);
      int64_t at = offset + channel;
      CUBOID_UNROLLED
      for (int column = 0; column < kColumns; ++column) {
        if (!has(column)) continue;
        const Vector x = load(line.input + at);
        at += channels;
        CUBOID_UNROLLED
        for (int tap = 0; tap < kSize; ++tap) {
          const int v = (column - tap) / kStride;
          if (column >= tap && (column - tap) % kStride == 0 && v < kVoxels)
            results[v] = hn::MulAdd(x, weights[tap], results[v]);
        }
      }
    }
  }

  // Down each column first, and then across.
  HWY_INLINE void take_maxima(const SlidingRow& row, Vector* results) const {
    const Vector in_pad = splat(row.pads_are_zeros ? 0 : -HUGE_VALF);
    Vector columns[kColumns];
    CUBOID_UNROLLED
    for (int column = 0; column < kColumns; ++column)
      columns[column] = row.lacks_lines || !has(column) ? in_pad : splat(-HUGE_VALF);
    for (const Line line : row.lines) {
      int64_t at = offset + channel;
      CUBOID_UNROLLED
      for (int column = 0; column < kColumns; ++column) {
        if (!has(column)) continue;
        columns[column] = maximum(columns[column], load(line.input + at));
        at += row.channels;
      }
    }
    CUBOID_UNROLLED
    for (int v = 0, left = 0; v < kVoxels; ++v, left += kStride) {
      results[v] = columns[left];
      CUBOID_UNROLLED
      for (int tap = 1; tap < kSize; ++tap) results[v] = maximum(results[v], columns[left + tap]);
    }
  }
};

template <bool kIsPool, int kSize, int kStride, int kVoxels, bool kIsInside>
HWY_NOINLINE void slide_over_channels(const SlidingRow row, int64_t voxel) {
  const int64_t start = (voxel * kStride) - row.pad;
  Tile<kSize, kStride, kVoxels, kIsInside> tile = {-start, row.inputs - start,
                                                   std::max<int64_t>(start, 0) * row.channels};
  for (int64_t next = 0; next < row.channels; next += kLanes) {
    tile.channel = std::min(next, row.channels - kLanes);  // the last vector may overlap
    Vector results[kVoxels];
    if constexpr (kIsPool) {
      tile.take_maxima(row, results);
    } else {
      tile.convolve(row, results);
    }
    CUBOID_UNROLLED
    for (int v = 0; v < kVoxels; ++v)
      store(results[v], row.output + ((voxel + v) * row.channels) + tile.channel);
  }
}

template <bool kIsPool, int kSize, int kStride, int kVoxels>
void slide_tiles(const SlidingRow& row) {
  for (int64_t next = 0; next < row.outputs; next += kVoxels) {
    const int64_t voxel = std::min(next, row.outputs - kVoxels);  // the last tile may overlap
    const int64_t start = (voxel * kStride) - row.pad;
    if (start >= 0 && start + Tile<kSize, kStride, kVoxels, true>::kColumns <= row.inputs) {
      slide_over_channels<kIsPool, kSize, kStride, kVoxels, true>(row, voxel);
    } else {
      slide_over_channels<kIsPool, kSize, kStride, kVoxels, false>(row, voxel);
    }
  }
}

// Tiles of 7 or 8, whichever are fewer.
template <bool kIsPool, int kSize, int kStride>
void slide(const SlidingRow& row) {
  if ((row.outputs + 6) / 7 == (row.outputs + 7) / 8)
    return slide_tiles<kIsPool, kSize, kStride, 7>(row);
  slide_tiles<kIsPool, kSize, kStride, 8>(row);
}

template <bool kIsPool, int kSize>
SlidingFunction with_stride(int64_t stride) {
  if (stride == 1) return slide<kIsPool, kSize, 1>;
  return stride == 2 ? slide<kIsPool, kSize, 2> : nullptr;
}

}  // namespace

SlidingFunction sliding_depthwise_any(int64_t size, int64_t stride) {
  if (size == 3) return with_stride<false, 3>(stride);
  if (size == 5) return with_stride<false, 5>(stride);
  return size == 7 ? with_stride<false, 7>(stride) : nullptr;
}

SlidingFunction sliding_maximum_any(int64_t size, int64_t stride) {
  return size == 3 ? with_stride<true, 3>(stride) : nullptr;
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(sliding_depthwise_any);
HWY_EXPORT(sliding_maximum_any);

SlidingFunction sliding_depthwise(int64_t size, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(sliding_depthwise_any)(size, stride);
}

SlidingFunction sliding_maximum(int64_t size, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(sliding_maximum_any)(size, stride);
}

}  // namespace cuboid::cpu::simd
#endif
