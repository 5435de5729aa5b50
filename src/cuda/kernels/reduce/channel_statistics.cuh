// Means, or a norm's scale and shift, per sample and channel of a channels-last tensor. A block
// takes a slab of channels and a part of the rows. With several parts it leaves partial sums, as
// some convolutions also do, and a second launch over those finishes. The order of all additions
// is fixed. Sums are taken about a pivot, the channel's first value, so that a large mean does not
// swamp the variance; partial sums are added in double.
// Layer: Total, X, kAffine, kChannels, kEpsilon, kFromPartialSums, kGroupSize, kOwn, kPitch,
// kPivoted, kResult, kSlab, kSlabs, kVectors, beta, beta_step, gamma, gamma_step, partial,
// partial_rows, parts, rows, shift, shift_pitch, x, x_pitch, y, y_pitch.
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
  UNROLL_BY_8
  for (Index row = thread_index() / kVectors; row < layer.partial_rows(); row += kRowLanes) {
    const auto pairs = load_vector<2 * kOwn>(partial + 2 * row * Layer::kPitch);
    UNROLL
    for (int c = 0; c < kOwn; ++c) sums[c].add(Sums<f32>{pairs[2 * c], pairs[2 * c + 1]});
  }
}

struct Moments {
  f64 mean;
  f64 variance;
};

KERNEL(Layer::kThreads, 1) {
  constexpr int kWarps = Layer::kThreads / 32, kLanes = kOwn * kVectors;
  const int thread = thread_index();
  int sample = block_index();
  const int first = take(sample, Layer::kSlabs) * Layer::kSlab;
  const int part = take(sample, layer.parts());
  const int count = smaller(Layer::kSlab, Layer::kChannels - first);
  const int channel = first + thread;
  const bool is_affine = Layer::kAffine && Layer::kResult == kCoefficients && thread < count;
  await_earlier_kernels();
  // Now, so that they arrive while the sums are taken.
  const f32 gamma = is_affine ? layer.gamma()[channel * layer.gamma_step()] : 1;
  const f32 beta = is_affine ? layer.beta()[channel * layer.beta_step()] : 0;

  Sums<Total> sums[kOwn] = {};
  const int own = thread % kVectors * kOwn;
  if (own < count && Layer::kFromPartialSums) add_partial_sums(layer, sample, first + own, sums);
  if (own < count && !Layer::kFromPartialSums) add_rows(layer, sample, part, first + own, sums);
  auto* of_warp = reinterpret_cast<Sums<Total>*>(shared_memory());
  UNROLL
  for (int c = 0; c < kOwn; ++c) {
    UNROLL
    for (int lanes = 16; lanes >= kVectors; lanes /= 2) sums[c].add(shuffled(sums[c], lanes));
    if (thread % 32 < kVectors) of_warp[thread / 32 * kLanes + own + c] = sums[c];
  }
  sync_block();

  auto* moments = reinterpret_cast<Moments*>(of_warp + kWarps * kLanes);
  if (thread < count) {
    Sums<f64> total = {};
    for (int warp = 0; warp < kWarps; ++warp) total.add(of_warp[warp * kLanes + thread]);
    if (Layer::kResult == kPartialSums) {
      const f32 pair[2] = {f32(total.plain), f32(total.squares)};
      const Index row = Index(sample) * layer.parts() + part;
      store_vector<2>(layer.partial() + 2 * (row * Layer::kPitch + channel), pair);
      return;
    }
    const f64 pivot =
        Layer::kPivoted ? widen(layer.x()[sample * layer.rows() * layer.x_pitch() + channel]) : 0;
    const f64 share = 1.0 / f64(layer.rows()), excess = total.plain * share;
    moments[thread] = {pivot + excess, total.squares * share - excess * excess};
    if (Layer::kResult == kMean)
      put(layer.y()[sample * layer.y_pitch() + channel], f32(pivot + excess));
  }
  if (Layer::kResult != kCoefficients) return;
  sync_block();
  if (thread >= count) return;

  const Moments* group = moments + thread / Layer::kGroupSize * Layer::kGroupSize;
  f64 mean = 0, variance = 0;
  for (int i = 0; i < Layer::kGroupSize; ++i) mean += group[i].mean * (1.0 / Layer::kGroupSize);
  for (int i = 0; i < Layer::kGroupSize; ++i) {
    variance += group[i].variance + (group[i].mean - mean) * (group[i].mean - mean);
  }
  const f32 spread =
      op_sqrt(op_max(f32(variance * (1.0 / Layer::kGroupSize)), 0.f) + f32(Layer::kEpsilon));
  const f32 scale = gamma / spread;
  put(layer.y()[sample * layer.y_pitch() + channel], scale);
  layer.shift()[sample * layer.shift_pitch() + channel] = f32(beta - mean * scale);
}
