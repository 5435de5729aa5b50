// A norm along the last axis in one pass: kLanes threads hold a row in their registers. The mean is
// taken about the row's first element, so that a large one costs the variance nothing.
//
// With kGathers, row i is row indices[i] of x, through the output, which may also store it. An
// index from x_rows on gives a result of zeros.
// Layer: NormedValue, indices, kCentred, kChannels, kEpsilon, kGathers, kLanes, kLeastDivisor,
// kWidth, normed_fixed, normed_store, normed_value, normed_varying, output_fixed, output_store,
// output_value, output_varying, rows, x, x_offset, x_rows, x_step.
#include "common/output.cuh"

constexpr int kLanes = Layer::kLanes, kWidth = Layer::kWidth, kChannels = Layer::kChannels;
constexpr int kVectors = (kChannels + kLanes * kWidth - 1) / (kLanes * kWidth);  // of a thread
static_assert(32 % kLanes == 0 && Layer::kThreads % 32 == 0, "A warp must have whole rows.");

typedef f32 Values[kVectors][kWidth];

DEVICE int channel_of(int vector) {
  return (vector * kLanes + u32(thread_index()) % kLanes) * kWidth;
}
DEVICE bool has_vector(int vector) {
  return (vector + 1) * kLanes * kWidth <= kChannels || channel_of(vector) < kChannels;
}

template <typename Function>
DEVICE f32 mean_of(const Values& values, Function function) {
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

DEVICE f32 first_of_row(const Values& values) {
  f32 first = values[0][0];
  UNROLL
  for (int lanes = 1; lanes < kLanes; lanes *= 2) {
    const f32 other = shuffled(first, lanes);
    if (thread_index() & lanes) first = other;
  }
  return first;
}

template <typename X>
DEVICE void load_row(const Layer& layer, Index row, const X* x, Values& values) {
  UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    if (!has_vector(vector)) continue;
    const auto stored = load_vector<kWidth>(x + channel_of(vector) * layer.x_step());
    const auto fixed = layer.output_fixed<kWidth>(row, channel_of(vector));
    const auto varying = layer.output_varying<kWidth>(row, channel_of(vector));
    UNROLL
    for (int i = 0; i < kWidth; ++i)
      values[vector][i] = layer.output_value(stored[i], fixed, varying, i);
  }
}

KERNEL(Layer::kThreads, 1) {
  // Threads past the end still take part in the shuffles.
  const bool exists = global_thread() / kLanes < layer.rows();
  const Index row = smaller(global_thread() / kLanes, layer.rows() - 1);
  const Index source = Layer::kGathers ? layer.indices()[row] : row;  // constants need no wait
  const bool is_zero = Layer::kGathers && source >= layer.x_rows();
  await_earlier_kernels();
  const auto* x = layer.x() + layer.x_offset(is_zero ? 0 : source);
  Values values = {};
  load_row(layer, row, x, values);
  const f32 pivot = !Layer::kCentred ? 0 : Layer::kGathers ? first_of_row(values) : widen(x[0]);
  UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    if (exists && has_vector(vector))
      layer.output_store<kWidth>(row, channel_of(vector), values[vector]);
    UNROLL
    for (f32& value : values[vector]) value -= pivot;
  }
  const f32 excess = Layer::kCentred ? mean_of(values, [](f32 value) { return value; }) : 0;
  const f32 variance =
      mean_of(values, [&](f32 value) { return (value - excess) * (value - excess); });
  const f32 scale = 1 / op_max(op_sqrt(variance + f32(Layer::kEpsilon)), f32(Layer::kLeastDivisor));
  UNROLL
  for (int vector = 0; vector < kVectors; ++vector) {
    if (!exists || !has_vector(vector)) continue;
    const auto fixed = layer.normed_fixed<kWidth>(row, channel_of(vector));
    const auto varying = layer.normed_varying<kWidth>(row, channel_of(vector));
    Layer::NormedValue results[kWidth];
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const f32 normed = (values[vector][i] - excess) * scale;
      results[i] = is_zero ? 0 : layer.normed_value(normed, fixed, varying, i);
    }
    layer.normed_store<kWidth>(row, channel_of(vector), results);
  }
}
