// Depthwise convolution. A thread owns kWidth channels of a kTileH x kTileW patch and marches it
// along the depth, so each value that it loads and converts feeds every tap that wants it. Its
// neighbours own the next channels, which makes the loads of a warp contiguous.
// Layer: OutputValue, X, kBlocksPerMultiprocessor, kHoldsWeights, kKeepsSquares, kKeepsStatistics,
// kPartialPitch, kTaps, kTileH, kTileW, kVectors, kWholeTiles, kWidth, dilation, in, out,
// output_fixed, output_store, output_value, output_varying, pad, partial, run, samples, size,
// stride, tiles, weights, x, x_pitch.
#include "common/output.cuh"

constexpr int kWidth = Layer::kWidth, kH = Layer::kTileH, kW = Layer::kTileW;
constexpr int kSizeD = Layer::size(0), kSizeH = Layer::size(1), kSizeW = Layer::size(2);
constexpr int kStrideD = Layer::stride(0);
constexpr int kSlots = (kSizeD + kStrideD - 1) / kStrideD;  // output planes in progress
constexpr int kPhases = kStrideD < kSizeD ? kStrideD : kSizeD;
constexpr int kHaloH = (kH - 1) * Layer::stride(1) + (kSizeH - 1) * Layer::dilation(1) + 1;
constexpr int kHaloW = (kW - 1) * Layer::stride(2) + (kSizeW - 1) * Layer::dilation(2) + 1;

static_assert(kWidth * sizeof(Layer::X) <= sizeof(Unit) && (kWidth & (kWidth - 1)) == 0,
              "A thread's channels must be a power of two, within a unit.");
static_assert(Layer::dilation(0) == 1, "The depth that a patch marches along must not be dilated.");

struct Plane {
  Vector<Layer::X, kWidth> at[kHaloH][kHaloW];
};

typedef Vector<f32, kWidth> Weight;

template <typename WeightAt>
DEVICE void add_plane(f32 (&sums)[kSlots][kH][kW][kWidth], const Plane& plane, int phase,
                      WeightAt weight_at) {
  UNROLL
  for (int slot = 0; slot < kSlots; ++slot) {
    const int tap_d = (kSlots - 1 - slot) * kStrideD + phase;
    if (tap_d >= kSizeD) continue;
    UNROLL
    for (int tap = 0; tap < kSizeH * kSizeW; ++tap) {
      const Weight weight = weight_at(tap_d * kSizeH * kSizeW + tap);
      UNROLL
      for (int i = 0; i < kH * kW; ++i) {
        const auto& value = plane.at[i / kW * Layer::stride(1) + tap / kSizeW * Layer::dilation(1)]
                                    [i % kW * Layer::stride(2) + tap % kSizeW * Layer::dilation(2)];
        UNROLL
        for (int c = 0; c < kWidth; ++c) sums[slot][i / kW][i % kW][c] += value[c] * weight[c];
      }
    }
  }
}

KERNEL(Layer::kThreads, Layer::kBlocksPerMultiprocessor) {
  Index sample = global_thread();
  const int channel = take(sample, Layer::kVectors) * kWidth;
  const Index partial_row = sample;
  const int first_w = take(sample, layer.tiles(2)) * kW;
  const int first_h = take(sample, layer.tiles(1)) * kH;
  const int first_d = take(sample, layer.tiles(0)) * layer.run();
  const auto load_weight = [&](int tap) {
    return load_vector<kWidth>(layer.weights() + tap * Layer::kVectors * kWidth + channel);
  };
  Weight held[Layer::kHoldsWeights ? Layer::kTaps : 1];
  UNROLL
  for (int tap = 0; tap < (Layer::kHoldsWeights ? Layer::kTaps : 0); ++tap)
    held[tap] = load_weight(tap);
  const auto weight_at = [&](int tap) {
    return Layer::kHoldsWeights ? held[tap] : load_weight(tap);
  };
  await_earlier_kernels();
  if (sample >= layer.samples()) return;

  const int corner_h = first_h * Layer::stride(1) - layer.pad(1);
  const int corner_w = first_w * Layer::stride(2) - layer.pad(2);
  const Index plane_size = Index(layer.in(1)) * layer.in(2) * layer.x_pitch();
  const Layer::X* x = layer.x() + sample * layer.in(0) * plane_size +
                      (Index(corner_h) * layer.in(2) + corner_w) * layer.x_pitch() + channel;
  // What lies in the padding is the same in every plane: it is cleared once, and never loaded.
  const auto load_plane = [&](Plane& plane, int d) {
    if (!is_within(d, layer.in(0))) return;
    const Layer::X* source = x + d * plane_size;
    UNROLL
    for (int i = 0; i < kHaloH * kHaloW; ++i) {
      const int h = i / kHaloW, w = i % kHaloW;
      if (is_within(corner_h + h, layer.in(1)) && is_within(corner_w + w, layer.in(2))) {
        plane.at[h][w] = load_vector<kWidth>(source + (h * layer.in(2) + w) * layer.x_pitch());
      }
    }
  };

  const auto fixed = layer.output_fixed<kWidth>(0, channel);
  const int steps = smaller(layer.run(), layer.out(0) - first_d) + kSlots - 1;
  f32 sums[kSlots][kH][kW][kWidth] = {};
  Sums<f32> statistics[kWidth] = {};
  Plane next = {};
  int d = first_d * kStrideD - layer.pad(0);
  load_plane(next, d);
  NO_UNROLL
  for (int step = 0; step < steps; ++step, d += kStrideD) {
    UNROLL
    for (int phase = 0; phase < kPhases; ++phase) {
      // Converting frees the registers that the next plane is loaded into.
      Plane plane = next;
      if (phase + 1 < kPhases) load_plane(next, d + phase + 1);
      if (phase + 1 == kPhases && step + 1 < steps) load_plane(next, d + kStrideD);
      if (is_within(d + phase, layer.in(0))) add_plane(sums, plane, phase, weight_at);
    }
    const int out_d = first_d + step - (kSlots - 1);
    const Index corner_row =
        ((sample * layer.out(0) + out_d) * layer.out(1) + first_h) * layer.out(2) + first_w;
    UNROLL
    for (int i = 0; i < kH * kW; ++i) {
      const int h = i / kW, w = i % kW;
      if (out_d >= first_d &&
          (Layer::kWholeTiles || (first_h + h < layer.out(1) && first_w + w < layer.out(2)))) {
        const Index row = corner_row + h * layer.out(2) + w;
        const auto varying = layer.output_varying<kWidth>(row, channel);
        Layer::OutputValue results[kWidth];
        UNROLL
        for (int c = 0; c < kWidth; ++c) {
          results[c] = layer.output_value(sums[0][h][w][c], fixed, varying, c);
          if (Layer::kKeepsStatistics) statistics[c].plain += results[c];
          if (Layer::kKeepsSquares) statistics[c].squares += f32(results[c]) * results[c];
        }
        layer.output_store<kWidth>(row, channel, results);
      }
      UNROLL
      for (int j = 0; j < kSlots * kWidth; ++j) {
        const int slot = j / kWidth, c = j % kWidth;
        sums[slot][h][w][c] = slot + 1 < kSlots ? sums[(slot + 1) % kSlots][h][w][c] : 0;
      }
    }
  }
  if (!Layer::kKeepsStatistics) return;
  auto* partial =
      reinterpret_cast<Sums<f32>*>(layer.partial()) + partial_row * Layer::kPartialPitch;
  UNROLL
  for (int c = 0; c < kWidth; ++c) partial[channel + c] = statistics[c];
}
