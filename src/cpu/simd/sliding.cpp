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

  // Down each column first, and then across.
  HWY_INLINE void take_maxima(const SlidingRow& row, Vector* results) const {
    const Vector in_pad = splat(row.pads_are_zeros ? 0 : -HUGE_VALF);
    Vector columns[kColumns];
    CUBOID_UNROLLED
    for (int column = 0; column < kColumns; ++column)
      columns[column] = row.lacks_lines || !has(column) ? in_pad : splat(-HUGE_VALF);
    for (const float* line : row.lines) {
      int64_t at = offset + channel;
      CUBOID_UNROLLED
      for (int column = 0; column < kColumns; ++column) {
        if (!has(column)) continue;
        columns[column] = maximum(columns[column], load(line + at));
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

template <int kSize, int kStride, int kVoxels, bool kIsInside>
HWY_NOINLINE void slide_over_channels(const SlidingRow row, int64_t voxel) {
  const int64_t start = (voxel * kStride) - row.pad;
  Tile<kSize, kStride, kVoxels, kIsInside> tile = {-start, row.inputs - start,
                                                   std::max<int64_t>(start, 0) * row.channels};
  for (int64_t next = 0; next < row.channels; next += kLanes) {
    tile.channel = std::min(next, row.channels - kLanes);  // the last vector may overlap
    Vector results[kVoxels];
    tile.take_maxima(row, results);
    CUBOID_UNROLLED
    for (int v = 0; v < kVoxels; ++v)
      store(results[v], row.output + ((voxel + v) * row.channels) + tile.channel);
  }
}

template <int kSize, int kStride, int kVoxels>
void slide_tiles(const SlidingRow& row) {
  for (int64_t next = 0; next < row.outputs; next += kVoxels) {
    const int64_t voxel = std::min(next, row.outputs - kVoxels);  // the last tile may overlap
    const int64_t start = (voxel * kStride) - row.pad;
    if (start >= 0 && start + Tile<kSize, kStride, kVoxels, true>::kColumns <= row.inputs) {
      slide_over_channels<kSize, kStride, kVoxels, true>(row, voxel);
    } else {
      slide_over_channels<kSize, kStride, kVoxels, false>(row, voxel);
    }
  }
}

// Tiles of 7 or 8, whichever are fewer.
template <int kSize, int kStride>
void slide(const SlidingRow& row) {
  if ((row.outputs + 6) / 7 == (row.outputs + 7) / 8) return slide_tiles<kSize, kStride, 7>(row);
  slide_tiles<kSize, kStride, 8>(row);
}

}  // namespace

SlidingFunction sliding_maximum_any(int64_t size, int64_t stride) {
  if (size != 3 || stride > 2) return nullptr;
  return stride == 1 ? slide<3, 1> : slide<3, 2>;
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(sliding_maximum_any);

SlidingFunction sliding_maximum(int64_t size, int64_t stride) {
  return HWY_DYNAMIC_DISPATCH(sliding_maximum_any)(size, stride);
}

}  // namespace cuboid::cpu::simd
#endif
