// A nearest or linear Resize of a channels-last tensor. A thread marches one vector along the first
// spatial axis, so it blends each input plane once, and can sum what it stores.
// Layer: OutputValue, OutputVarying, X, kChannels, kFilters, kInterpolation, kKeepsStatistics,
// kPartialPitch, kRank, kResized, kSharedBytes, kStretch, kVectors, area, in, out, output_fixed,
// output_store, output_value, output_varying, partial, slot, stretches, tiles, x, x_stride.
#include "common/threads.cuh"
#include "sample/resize_sources.cuh"

constexpr int kPositions = Layer::kThreads / Layer::kVectors;  // of a block, within a plane
constexpr int kBatch = 4;  // planes whose operands load together
static_assert(Layer::slot(0) < 0 && Layer::slot(1) == 0 && !Layer::kFilters,
              "The first axis that is resized must be the first spatial one.");
static_assert(Layer::kStretch % kBatch == 0, "A stretch must be whole batches.");
static_assert(sizeof(Sums<f32>) * Layer::kThreads * kWidth <= Layer::kSharedBytes,
              "Each thread must have room for its sums.");

// An input plane, blended within the plane.
struct Plane {
  int index = -1;
  Value values[kWidth];

  DEVICE void hold(const Layer& layer, const Layer::X* x, const Source* sources, int wanted) {
    if (index == wanted) return;
    index = wanted;
    UNROLL
    for (Value& value : values) value = 0;
    interpolate<1>(layer, x + wanted * layer.x_stride(1), sources, values);
  }
};

DEVICE void store_statistics(const Layer& layer, const Sums<f32> (&own)[kWidth]) {
  constexpr int kPitch = Layer::kVectors * kWidth;
  Sums<f32>* shared = reinterpret_cast<Sums<f32>*>(shared_memory());
  UNROLL
  for (int i = 0; i < kWidth; ++i) shared[thread_index() * kWidth + i] = own[i];
  sync_block();
  for (int channel = thread_index(); channel < Layer::kChannels; channel += Layer::kThreads) {
    Sums<f32> total = {};
    UNROLL_BY_8
    for (int i = 0; i < kPositions; ++i) total.add(shared[i * kPitch + channel]);
    reinterpret_cast<Sums<f32>*>(
        layer.partial())[Index(block_index()) * Layer::kPartialPitch + channel] = total;
  }
}

DEVICE void march(const Layer& layer, Index sample, int first, Index position, int channel,
                  Sums<f32> (&sums)[kWidth]) {
  constexpr bool kBlends = Layer::kInterpolation != kNearest;
  const Layer::X* x = layer.x() + sample * layer.x_stride(0) + channel;
  Source sources[Layer::kResized];
  Index rest = position;
  UNROLL
  for (int axis = Layer::kRank - 2; axis > 1; --axis) {
    const int output = take(rest, layer.out(axis));
    if (Layer::slot(axis) < 0) {
      x += output * layer.x_stride(axis);
    } else {
      sources[larger(Layer::slot(axis), 0)] = source_of(layer, axis, output);
    }
  }
  const auto row_of = [&](int d) { return (sample * layer.out(1) + d) * layer.area() + position; };
  const auto clamped = [&](int d) { return smaller(larger(d, 0), layer.in(1) - 1); };
  const auto fixed = layer.output_fixed<kWidth>(0, channel);
  const int end = smaller(first + Layer::kStretch, layer.out(1));
  Plane lower, upper;
  NO_UNROLL
  for (; first < end; first += kBatch) {
    Layer::OutputVarying<kWidth> varying[kBatch];
    UNROLL
    for (int i = 0; i < kBatch; ++i)
      varying[i] = layer.output_varying<kWidth>(row_of(smaller(first + i, end - 1)), channel);
    UNROLL
    for (int i = 0; i < kBatch; ++i) {
      if (first + i >= end) break;
      const Source along = source_of(layer, 1, first + i);
      const int below = clamped(kBlends ? along.below : along.rounded);
      if (upper.index == below) lower = upper;
      lower.hold(layer, x, sources, below);
      if (kBlends) upper.hold(layer, x, sources, clamped(along.below + (along.fraction != 0)));
      Layer::OutputValue results[kWidth];
      UNROLL
      for (int lane = 0; lane < kWidth; ++lane) {
        Value value = lower.values[lane];
        if (kBlends) value = (1 - along.fraction) * value + along.fraction * upper.values[lane];
        results[lane] = layer.output_value(value, fixed, varying[i], lane);
        if (Layer::kKeepsStatistics) sums[lane].add(results[lane]);
      }
      layer.output_store<kWidth>(row_of(first + i), channel, results);
    }
  }
}

KERNEL(Layer::kThreads, 2) {
  int sample = block_index(), within = thread_index();
  const int channel = take(within, Layer::kVectors) * kWidth;
  const Index position = Index(take(sample, layer.tiles())) * kPositions + within;
  const int first = take(sample, layer.stretches()) * Layer::kStretch;
  await_earlier_kernels();
  Sums<f32> sums[kWidth] = {};
  if (within < kPositions && position < layer.area())
    march(layer, sample, first, position, channel, sums);
  if (Layer::kKeepsStatistics) store_statistics(layer, sums);
}
