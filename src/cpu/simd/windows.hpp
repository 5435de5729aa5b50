#pragma once

#include <cstdint>
#include <span>

namespace cuboid::cpu::simd {

struct Tap {
  int64_t input_offset = 0;  // in floats
  int64_t index = 0;         // within the window
};

// Evenly spaced output voxels whose windows all have the same taps. Steps are in floats.
struct TapRun {
  const float* input = nullptr;
  float* output = nullptr;
  int64_t voxels = 0;
  int64_t input_step = 0;
  int64_t output_step = 0;
  std::span<const Tap> taps;
};

// Weights [taps, depth, filters], with `row_stride` floats from one row of filters to the next.
struct FilterBlock {
  const float* weights = nullptr;
  int64_t depth = 0;
  int64_t filters = 0;
  int64_t row_stride = 0;
};

void convolve(const TapRun& run, const FilterBlock& block);
void convolve_depthwise(const TapRun& run, int64_t channels,
                        const float* weights);  // [taps, channels]
void pool_max(const TapRun& run, int64_t channels, float initial);
void pool_sum(const TapRun& run, int64_t channels, float divisor);

struct BlendTap {
  int64_t input_offset = 0;
  float weight = 1;
};

// Output i, of `width` floats, is the weighted sum of taps[starts[i]] up to taps[starts[i + 1]], or
// `outside` where there are none.
void blend(const float* input, const BlendTap* taps, std::span<const int64_t> starts, int64_t width,
           float outside, float* output);

}  // namespace cuboid::cpu::simd
