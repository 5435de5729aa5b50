// Max pooling of floats and bytes, two to an instruction but for float32. A thread makes a small
// box of outputs for a unit of channels and reduces one axis at a time, so overlapping windows
// share loads and comparisons.
// Layer: X, in, kPadsAreZeros, kTileD, kTileH, kTileW, out, pad, samples, size, stride, tile,
// tiles, vectors, x, x_pitch.
#include "common/output.cuh"

typedef Layer::X X;
static_assert(IsSame<Wide<X>, f32>::value || sizeof(X) == 1,
              "A tiled max pool takes bytes, and floats of up to 32 bits.");

// How values are held while they are compared.
template <typename T, bool kIsByte = sizeof(T) == 1>
struct Held {
  static constexpr int kLanes = 16 / sizeof(T);
  typedef Vector<T, kLanes> Lanes;

  DEVICE static f32 border() { return Layer::kPadsAreZeros ? 0 : -infinity(); }
  DEVICE static Lanes load(const T* source) { return load_vector<kLanes>(source); }
  DEVICE static f32 value(const Lanes& lanes, int i) { return lanes[i]; }
};

// A byte, counted from its lowest value, is the end of a float16 from 1024 up.
template <typename T>
struct Held<T, true> {
  static constexpr int kLanes = 8;
  static constexpr u32 kFlip = IsSame<T, i8>::value ? 0x80 : 0;
  typedef Vector<f16, kLanes> Lanes;

  DEVICE static f32 border() { return 1024 + (Layer::kPadsAreZeros ? kFlip : 0); }
  DEVICE static Lanes load(const T* source) {
    const auto bytes = load_vector<kLanes>(as_levels(source));
    Lanes lanes;
    UNROLL
    for (int i = 0; i < 4; ++i) {
      lanes.words[i] =
          permuted_bytes(bytes.words[i / 2] ^ kFlip * 0x01010101u, 0x64, i % 2 ? 0x4342 : 0x4140);
    }
    return lanes;
  }
  DEVICE static T value(const Lanes& lanes, int i) {
    return T(lanes.words[i / 2] >> 16 * (i % 2) ^ kFlip);
  }
};

constexpr int kLanes = Held<X>::kLanes;
typedef Held<X>::Lanes Lanes;

template <typename Half>
DEVICE void keep_larger(Vector<Half, 8>& best, const Vector<Half, 8>& value) {
  UNROLL
  for (int i = 0; i < 4; ++i) best.words[i] = packed_max(Half(), best.words[i], value.words[i]);
}
DEVICE void keep_larger(Vector<f32, 4>& best, const Vector<f32, 4>& value) {
  UNROLL
  for (int i = 0; i < 4; ++i) best.lanes[i] = max_or_nan(best[i], value[i]);
}

DEVICE constexpr int footprint(int axis) {
  return (Layer::tile(axis) - 1) * Layer::stride(axis) + Layer::size(axis);
}

// Offers the input at `at` of the footprint to an output of the box, on one axis.
DEVICE void offer(Lanes& best, const Lanes& value, int axis, int output, int at) {
  const int tap = at - output * Layer::stride(axis);
  if (tap == 0) best = value;
  if (tap > 0 && tap < Layer::size(axis)) keep_larger(best, value);
}

KERNEL(Layer::kThreads, 1) {
  constexpr int kD = Layer::kTileD, kH = Layer::kTileH, kW = Layer::kTileW;
  await_earlier_kernels();
  Index sample = global_thread();
  const int channel = take(sample, layer.vectors()) * kLanes;
  int first[3], corner[3];
  UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    first[axis] = take(sample, layer.tiles(axis)) * Layer::tile(axis);
    corner[axis] = first[axis] * Layer::stride(axis) - layer.pad(axis);
  }
  if (sample >= layer.samples()) return;

  f32 outside[kLanes];
  UNROLL
  for (f32& lane : outside) lane = Held<X>::border();
  Lanes border;
  border.assign(outside);
  const X* x =
      layer.x() + channel +
      (((sample * layer.in(0) + corner[0]) * layer.in(1) + corner[1]) * layer.in(2) + corner[2]) *
          layer.x_pitch();
  Lanes box[kD][kH][kW];
  UNROLL
  for (int d = 0; d < footprint(0); ++d) {
    Lanes plane[kH][kW];
    UNROLL
    for (int h = 0; h < footprint(1); ++h) {
      Lanes row[kW];
      UNROLL
      for (int w = 0; w < footprint(2); ++w) {
        Lanes value = border;
        if (is_within(corner[0] + d, layer.in(0)) && is_within(corner[1] + h, layer.in(1)) &&
            is_within(corner[2] + w, layer.in(2))) {
          value =
              Held<X>::load(x + ((Index(d) * layer.in(1) + h) * layer.in(2) + w) * layer.x_pitch());
        }
        UNROLL
        for (int o = 0; o < kW; ++o) offer(row[o], value, 2, o, w);
      }
      UNROLL
      for (int i = 0; i < kH * kW; ++i) offer(plane[i / kW][i % kW], row[i % kW], 1, i / kW, h);
    }
    UNROLL
    for (int i = 0; i < kD * kH * kW; ++i) {
      offer(box[i / (kH * kW)][i / kW % kH][i % kW], plane[i / kW % kH][i % kW], 0, i / (kH * kW),
            d);
    }
  }

  UNROLL
  for (int i = 0; i < kD * kH * kW; ++i) {
    const int d = first[0] + i / (kH * kW), h = first[1] + i / kW % kH, w = first[2] + i % kW;
    if (d >= layer.out(0) || h >= layer.out(1) || w >= layer.out(2)) continue;
    Wide<X> values[kLanes];
    UNROLL
    for (int c = 0; c < kLanes; ++c)
      values[c] = Held<X>::value(box[i / (kH * kW)][i / kW % kH][i % kW], c);
    finish<kLanes>(layer, ((sample * layer.out(0) + d) * layer.out(1) + h) * layer.out(2) + w,
                   channel, values);
  }
}
