// A norm along the last axis in one pass: kLanes threads hold a row in their registers. The mean is
// taken about the row's first element, so that a large one costs the variance nothing.
// Layer: kCentred, kChannels, kEpsilon, kLanes, kLeastDivisor, kWidth, rows, x, x_offset, x_step.
#include "common/output.cuh"

constexpr int kLanes = Layer::kLanes, kWidth = Layer::kWidth, kChannels = Layer::kChannels;
constexpr int kVectors = (kChannels + kLanes * kWidth - 1) / (kLanes * kWidth);  // of a thread
static_assert(32 % kLanes == 0 && Layer::kThreads % 32 == 0, "A warp must have whole rows.");

DEVICE int channel_of(int vector) { return (vector * kLanes + thread_index() % kLanes) * kWidth; }

template <typename Function>
DEVICE f32 mean_of(const f32 (&values)[kVectors][kWidth], Function function) {
  f32 sum = 0;
  UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const bool exists =
          kVectors * kLanes * kWidth == kChannels || channel_of(vector) + i < kChannels;
      sum += exists ? function(values[vector][i]) : 0;
    }
  }
  UNROLL
  for (int lanes = kLanes / 2; lanes > 0; lanes /= 2) sum += shuffled(sum, lanes);
  return sum * (1.0f / kChannels);
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Index row = global_thread() / kLanes;
  // Threads past the end still take part in the shuffles.
  const auto* x = layer.x() + layer.x_offset(smaller(row, layer.rows() - 1));
  const f32 pivot = Layer::kCentred ? widen(x[0]) : 0;
  f32 values[kVectors][kWidth] = {};
  UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    if (channel_of(vector) >= kChannels) continue;
    const auto stored = load_vector<kWidth>(x + channel_of(vector) * layer.x_step());
    UNROLL
    for (int i = 0; i < kWidth; ++i) values[vector][i] = stored[i] - pivot;
  }
  const f32 excess = Layer::kCentred ? mean_of(values, [](f32 value) { return value; }) : 0;
  const f32 variance =
      mean_of(values, [&](f32 value) { return (value - excess) * (value - excess); });
  const f32 scale = 1 / op_max(op_sqrt(variance + f32(Layer::kEpsilon)), f32(Layer::kLeastDivisor));
  UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    if (row >= layer.rows() || channel_of(vector) >= kChannels) continue;
    UNROLL
    for (f32& value : values[vector]) value = (value - excess) * scale;
    finish<kWidth>(layer, row, channel_of(vector), values[vector]);
  }
}
