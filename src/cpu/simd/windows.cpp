#include "cpu/simd/windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

// A tile that overhangs the run repeats the last voxel, and stores only the real ones.
template <int kVoxels, int kVectors>
HWY_NOINLINE void convolve_tile(const TapRun& run, const FilterBlock& block, int64_t first_voxel) {
  const int64_t voxels = std::min<int64_t>(kVoxels, run.voxels - first_voxel);
  const int64_t last_lanes = block.filters - ((kVectors - 1) * kLanes);
  const float* inputs[kVoxels];
  Vector sums[kVoxels][kVectors];
  CUBOID_UNROLLED
  for (int v = 0; v < kVoxels; ++v) {
    inputs[v] = run.input + ((first_voxel + std::min<int64_t>(v, voxels - 1)) * run.input_step);
    CUBOID_UNROLLED
    for (int f = 0; f < kVectors; ++f) sums[v][f] = splat(0);
  }
  for (const Tap tap : run.taps) {
    const float* row = block.weights + (tap.index * block.depth * block.row_stride);
    const int64_t end = tap.input_offset + block.depth;
    for (int64_t at = tap.input_offset; at < end; ++at, row += block.row_stride) {
      Vector weights[kVectors];
      CUBOID_UNROLLED
      for (int f = 0; f < kVectors; ++f) {
        weights[f] = f + 1 < kVectors ? load(row + (f * kLanes))
                                      : load_first(row + (f * kLanes), last_lanes);
      }
      CUBOID_UNROLLED
      for (int v = 0; v < kVoxels; ++v) {
        const Vector x = splat(inputs[v][at]);
        CUBOID_UNROLLED
        for (int f = 0; f < kVectors; ++f) sums[v][f] = hn::MulAdd(x, weights[f], sums[v][f]);
      }
    }
  }
  CUBOID_UNROLLED
  for (int v = 0; v < kVoxels; ++v) {
    if (v >= voxels) break;
    float* output = run.output + ((first_voxel + v) * run.output_step);
    CUBOID_UNROLLED
    for (int f = 0; f < kVectors; ++f) {
      store_first(sums[v][f], output + (f * kLanes), f + 1 < kVectors ? kLanes : last_lanes);
    }
  }
}

template <int kVectors>
void convolve_vectors(const TapRun& run, const FilterBlock& block) {
  if constexpr (kVectors > 1) {
    if (block.filters <= (kVectors - 1) * kLanes) return convolve_vectors<kVectors - 1>(run, block);
  }
  constexpr int kVoxels = kVectors == 1 ? 8 : 6;  // eight sums hide the latency of a multiply-add
  int64_t voxel = 0;
  for (; run.voxels - voxel > 2; voxel += kVoxels)
    convolve_tile<kVoxels, kVectors>(run, block, voxel);
  for (; voxel < run.voxels; ++voxel) convolve_tile<1, kVectors>(run, block, voxel);
}

struct Weighted {
  const float* weights;
  int64_t channels;

  HWY_INLINE static Vector start() { return splat(0); }
  HWY_INLINE Vector weight(int64_t tap, int64_t channel, int64_t lanes) const {
    return load_first(weights + (tap * channels) + channel, lanes);
  }
  HWY_INLINE static Vector add(Vector total, Vector x, Vector weight) {
    return hn::MulAdd(x, weight, total);
  }
  HWY_INLINE static Vector finish(Vector total) { return total; }
};

struct Largest {
  float initial;

  HWY_INLINE Vector start() const { return splat(initial); }
  HWY_INLINE static Vector weight(int64_t, int64_t, int64_t) { return splat(1); }
  HWY_INLINE static Vector add(Vector total, Vector x, Vector) { return maximum(x, total); }
  HWY_INLINE static Vector finish(Vector total) { return total; }
};

struct Summed {
  float divisor;

  HWY_INLINE static Vector start() { return splat(0); }
  HWY_INLINE static Vector weight(int64_t, int64_t, int64_t) { return splat(1); }
  HWY_INLINE static Vector add(Vector total, Vector x, Vector) { return hn::Add(total, x); }
  HWY_INLINE Vector finish(Vector total) const { return hn::Div(total, splat(divisor)); }
};

template <int kVoxels, bool kIsWhole, typename Rule>
HWY_INLINE void channelwise_tile(const TapRun& run, int64_t channels, Rule rule,
                                 int64_t first_voxel) {
  const int64_t input_step = run.input_step;
  const int64_t lanes = kIsWhole ? kLanes : channels;
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t channel = std::min(next, channels - lanes);  // the last vector may overlap
    const float* input = run.input + (first_voxel * input_step) + channel;
    Vector totals[kVoxels];
    CUBOID_UNROLLED
    for (int v = 0; v < kVoxels; ++v) totals[v] = rule.start();
    for (const Tap tap : run.taps) {
      const Vector weight = rule.weight(tap.index, channel, lanes);
      CUBOID_UNROLLED
      for (int v = 0; v < kVoxels; ++v) {
        totals[v] = rule.add(
            totals[v], load_first(input + tap.input_offset + (v * input_step), lanes), weight);
      }
    }
    CUBOID_UNROLLED
    for (int v = 0; v < kVoxels; ++v) {
      store_first(rule.finish(totals[v]),
                  run.output + ((first_voxel + v) * run.output_step) + channel, lanes);
    }
  }
}

template <bool kIsWhole = true, typename Rule>
void channelwise(const TapRun& run, int64_t channels, Rule rule) {
  if (kIsWhole && channels < kLanes) return channelwise<false>(run, channels, rule);
  int64_t voxel = 0;
  for (; voxel + 8 <= run.voxels; voxel += 8)
    channelwise_tile<8, kIsWhole>(run, channels, rule, voxel);
  for (; voxel + 4 <= run.voxels; voxel += 4)
    channelwise_tile<4, kIsWhole>(run, channels, rule, voxel);
  for (; voxel + 2 <= run.voxels; voxel += 2)
    channelwise_tile<2, kIsWhole>(run, channels, rule, voxel);
  if (voxel < run.voxels) channelwise_tile<1, kIsWhole>(run, channels, rule, voxel);
}

}  // namespace

void convolve_any(const TapRun& run, const FilterBlock& block) {
  constexpr int64_t kWidth = kTileVectors * kLanes;
  TapRun part = run;
  for (int64_t filter = 0; filter < block.filters; filter += kWidth) {
    part.output = run.output + filter;
    convolve_vectors<kTileVectors>(
        part, {block.weights + filter, block.depth, std::min(kWidth, block.filters - filter),
               block.row_stride});
  }
}

void convolve_depthwise_any(const TapRun& run, int64_t channels, const float* weights) {
  channelwise(run, channels, Weighted{weights, channels});
}

void pool_max_any(const TapRun& run, int64_t channels, float initial) {
  channelwise(run, channels, Largest{initial});
}

void pool_sum_any(const TapRun& run, int64_t channels, float divisor) {
  channelwise(run, channels, Summed{divisor});
}

void blend_any(const float* input, const BlendTap* taps, std::span<const int64_t> starts,
               int64_t width, float outside, float* output) {
  for (size_t i = 0; i + 1 < starts.size(); ++i, output += width) {
    const BlendTap* first = taps + starts[i];
    const BlendTap* end = taps + starts[i + 1];
    if (first == end) {
      std::fill_n(output, width, outside);
      continue;
    }
    if (width == 1) {  // the last axis of all, as in a tensor with its channels first
      float sum = input[first->input_offset] * first->weight;
      for (const BlendTap* tap = first + 1; tap != end; ++tap)
        sum += input[tap->input_offset] * tap->weight;
      *output = sum;
      continue;
    }
    for (int64_t at = 0; at < width; at += kLanes) {
      const int64_t lanes = std::min(kLanes, width - at);
      Vector sum =
          hn::Mul(load_first(input + first->input_offset + at, lanes), splat(first->weight));
      for (const BlendTap* tap = first + 1; tap != end; ++tap) {
        sum =
            hn::MulAdd(load_first(input + tap->input_offset + at, lanes), splat(tap->weight), sum);
      }
      store_first(sum, output + at, lanes);
    }
  }
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(convolve_any);
HWY_EXPORT(convolve_depthwise_any);
HWY_EXPORT(pool_max_any);
HWY_EXPORT(pool_sum_any);
HWY_EXPORT(blend_any);

void convolve(const TapRun& run, const FilterBlock& block) {
  HWY_DYNAMIC_DISPATCH(convolve_any)(run, block);
}

void convolve_depthwise(const TapRun& run, int64_t channels, const float* weights) {
  HWY_DYNAMIC_DISPATCH(convolve_depthwise_any)(run, channels, weights);
}

void pool_max(const TapRun& run, int64_t channels, float initial) {
  HWY_DYNAMIC_DISPATCH(pool_max_any)(run, channels, initial);
}

void pool_sum(const TapRun& run, int64_t channels, float divisor) {
  HWY_DYNAMIC_DISPATCH(pool_sum_any)(run, channels, divisor);
}

void blend(const float* input, const BlendTap* taps, std::span<const int64_t> starts, int64_t width,
           float outside, float* output) {
  HWY_DYNAMIC_DISPATCH(blend_any)(input, taps, starts, width, outside, output);
}

}  // namespace cuboid::cpu::simd
#endif
