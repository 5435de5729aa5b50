// Means, or a norm's scale and shift, per sample and channel of a channels-last tensor. A block
// takes a slab of channels and a part of the rows. With several parts it leaves partial sums, as
// some convolutions also do, and a second launch over those finishes. The order of all additions
// is fixed. Sums are taken about a pivot, the channel's first value, so that a large mean does not
// swamp the variance; partial sums are added in double. A convolution has no pivot, so its
// sums are taken again from the tensor in the rare case that this matters.
// Layer: Total, X, kAffine, kChannels, kEpsilon, kFromPartialSums, kGroupSize, kMayRetake, kOwn,
// kPitch, kPivoted, kResult, kSharedBytes, kSlab, kSlabs, kVectors, beta, beta_step, gamma,
// gamma_step, partial, partial_rows, parts, rows, shift, shift_pitch, x, x_pitch, y, y_pitch.
#include "common/threads.cuh"

enum StatisticsResult { kPartialSums, kMean, kCoefficients };

constexpr int kOwn = Layer::kOwn;          // channels of a thread
constexpr int kVectors = Layer::kVectors;  // of those, across a slab; a power of two
constexpr int kRowLanes = Layer::kThreads / kVectors;
typedef Layer::Total Total;
static_assert(32 % kVectors == 0 && Layer::kSlab <= kOwn * kVectors,
              "The lanes across a slab must cover it, and divide a warp.");

DEVICE void add_rows(const Layer& layer, Index sample, int part, int channel, Sums<Total>* sums) {
  constexpr int kInFlight = 4;
  const Layer::X* x = layer.x() + sample * layer.rows() * layer.x_pitch() + channel;
  const auto pivot = load_vector<kOwn>(x);
  const Index stride = Index(layer.parts()) * kRowLanes;
  for (Index first = part * kRowLanes + thread_index() / kVectors; first < layer.rows();
       first += kInFlight * stride) {
    Vector<Layer::X, kOwn> values[kInFlight];
    UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const Index row = first + i * stride;
      values[i] = row < layer.rows() ? load_vector<kOwn>(x + row * layer.x_pitch()) : pivot;
    }
    UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      UNROLL
      for (int c = 0; c < kOwn; ++c) sums[c].add(Total(values[i][c] - pivot[c]));
    }
  }
}

DEVICE void add_partial_sums(const Layer& layer, Index sample, int channel, Sums<Total>* sums) {
  const f32* partial =
      layer.partial() + 2 * (sample * layer.partial_rows() * Layer::kPitch + channel);
  // The next layer waits for this, so a row for each multiprocessor takes one trip to memory.
  constexpr int kInFlight = kOwn == 1 ? 9 : kOwn == 2 ? 5 : 2;
  NO_UNROLL
  for (Index first = thread_index() / kVectors; first < layer.partial_rows();
       first += kInFlight * kRowLanes) {
    Vector<f32, 2 * kOwn> pairs[kInFlight] = {};
    UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      const Index row = first + i * kRowLanes;
      if (row < layer.partial_rows())
        pairs[i] = load_vector<2 * kOwn>(partial + 2 * row * Layer::kPitch);
    }
    UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      UNROLL
      for (int c = 0; c < kOwn; ++c) sums[c].add(Sums<f32>{pairs[i][2 * c], pairs[i][2 * c + 1]});
    }
  }
}

struct Moments {
  f64 mean;
  f64 variance;
};

constexpr int kWarps = Layer::kThreads / 32, kLanes = kOwn * kVectors;

struct Shared {
  Sums<Total> of_warp[kWarps][kLanes];
  Moments moments[kLanes];
};
static_assert(sizeof(Shared) <= Layer::kSharedBytes && kLanes <= Layer::kThreads,
              "Each channel of a slab must have a thread, and room in shared memory.");

struct Slab {
  int sample;
  int part;
  int first;  // channel
  int count;
};

// Of the channel `slab.first + thread_index()`, where the slab has it.
DEVICE Sums<f64> sums_of(const Layer& layer, const Slab& slab, bool from_partial, Shared& shared) {
  const int thread = thread_index(), own = thread % kVectors * kOwn;
  Sums<Total> sums[kOwn] = {};
  if (own < slab.count && from_partial)
    add_partial_sums(layer, slab.sample, slab.first + own, sums);
  if (own < slab.count && !from_partial)
    add_rows(layer, slab.sample, slab.part, slab.first + own, sums);
  UNROLL
  for (int c = 0; c < kOwn; ++c) {
    UNROLL
    for (int lanes = 16; lanes >= kVectors; lanes /= 2) sums[c].add(shuffled(sums[c], lanes));
    if (thread % 32 < kVectors) shared.of_warp[thread / 32][own + c] = sums[c];
  }
  sync_block();
  Sums<f64> total = {};
  for (int warp = 0; warp < kWarps && thread < slab.count; ++warp)
    total.add(shared.of_warp[warp][thread]);
  return total;
}

DEVICE void keep_moments(const Layer& layer, const Slab& slab, const Sums<f64>& total,
                         bool is_pivoted, Shared& shared) {
  const int thread = thread_index();
  if (thread < slab.count) {
    const Index first = slab.sample * layer.rows() * layer.x_pitch() + slab.first;
    const f64 pivot = is_pivoted ? widen(layer.x()[first + thread]) : 0;
    const f64 share = 1.0 / f64(layer.rows()), excess = total.plain * share;
    shared.moments[thread] = {pivot + excess, total.squares * share - excess * excess};
  }
  sync_block();
}

DEVICE Moments moments_of_group(const Shared& shared, int channel) {
  const Moments* group = shared.moments + channel / Layer::kGroupSize * Layer::kGroupSize;
  f64 mean = 0, variance = 0;
  for (int i = 0; i < Layer::kGroupSize; ++i) mean += group[i].mean * (1.0 / Layer::kGroupSize);
  for (int i = 0; i < Layer::kGroupSize; ++i) {
    variance += group[i].variance + (group[i].mean - mean) * (group[i].mean - mean);
  }
  return {mean, variance * (1.0 / Layer::kGroupSize)};
}

// Whether float sums without a pivot have left a variance less exact than TF32's products.
DEVICE bool is_swamped(const Slab& slab, const Shared& shared) {
  constexpr f64 kMostSquaredMeans = 4096;
  u32 found = 0;
  for (int channel = thread_index() % 32 * Layer::kGroupSize; channel < slab.count;
       channel += 32 * Layer::kGroupSize) {
    const Moments group = moments_of_group(shared, channel);
    found |= group.mean * group.mean > kMostSquaredMeans * (group.variance + Layer::kEpsilon);
  }
  UNROLL
  for (int lanes = 16; lanes > 0; lanes /= 2) found |= shuffle_xor(found, lanes);
  return found != 0;
}

KERNEL(Layer::kThreads, 1) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const int thread = thread_index();
  Slab slab = {block_index()};
  slab.first = take(slab.sample, Layer::kSlabs) * Layer::kSlab;
  slab.part = take(slab.sample, layer.parts());
  slab.count = smaller(Layer::kSlab, Layer::kChannels - slab.first);
  const int channel = slab.first + thread;
  const bool has_channel = thread < slab.count;
  const bool is_affine = Layer::kAffine && Layer::kResult == kCoefficients && has_channel;
  await_earlier_kernels();
  // Now, so that they arrive while the sums are taken.
  const f32 gamma = is_affine ? layer.gamma()[channel * layer.gamma_step()] : 1;
  const f32 beta = is_affine ? layer.beta()[channel * layer.beta_step()] : 0;

  const Sums<f64> total = sums_of(layer, slab, Layer::kFromPartialSums, shared);
  if (Layer::kResult == kPartialSums) {
    const f32 pair[2] = {f32(total.plain), f32(total.squares)};
    const Index row = Index(slab.sample) * layer.parts() + slab.part;
    if (has_channel) store_vector<2>(layer.partial() + 2 * (row * Layer::kPitch + channel), pair);
    return;
  }
  keep_moments(layer, slab, total, Layer::kPivoted, shared);
  if (Layer::kMayRetake && is_swamped(slab, shared))
    keep_moments(layer, slab, sums_of(layer, slab, false, shared), true, shared);
  if (!has_channel) return;

  auto& result = layer.y()[slab.sample * layer.y_pitch() + channel];
  const Moments group = moments_of_group(shared, thread);
  if (Layer::kResult == kMean) return put(result, f32(group.mean));
  const f32 scale = gamma / op_sqrt(op_max(f32(group.variance), 0.f) + f32(Layer::kEpsilon));
  put(result, scale);
  layer.shift()[slab.sample * layer.shift_pitch() + channel] = f32(beta - group.mean * scale);
}
