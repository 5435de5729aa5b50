// Resize. Nearest and linear take several axes at once; a wider filter takes one axis a launch.
// Layer: Real, X, kAntialias, kCubicCoefficient, kExact, kExcludeOutside, kExtrapolates, kFilters,
// kInterpolation, kRank, kResized, kRounding, kWidth, coordinate, divisor, in, intercept, out,
// outside, resized_axis, scale, slope, slot, x, x_stride.
#include "common/row_items.cuh"
#include "sample/cubic.cuh"

typedef Wide<Layer::X> Value;
typedef Layer::Real Real;
enum Interpolation { kNearest, kLinear, kCubic };
enum Rounding { kHalfDown, kHalfUp, kFloor, kCeil };
constexpr int kWidth = Layer::kWidth;
static_assert(Layer::kResized >= 1, "A launch must resize an axis.");
static_assert(!Layer::kFilters || Layer::kResized == 1, "A wide filter takes one axis a launch.");
static_assert(Layer::kInterpolation == kNearest || Layer::kResized <= 3,
              "A launch blends at most three axes, since their corners are unrolled.");
static_assert(kWidth == 1 || Layer::slot(Layer::kRank - 1) < 0,
              "Channels move as vectors only when they are not resized.");

// Where an output lies in the input.
struct Source {
  int below;
  Real fraction;
  int rounded;
  bool is_outside;
};

DEVICE int rounded(int below, bool is_whole, bool is_half, bool is_past_half) {
  if (Layer::kRounding == kFloor) return below;
  if (Layer::kRounding == kCeil) return below + !is_whole;
  return below + (is_past_half || (is_half && Layer::kRounding == kHalfUp));
}

DEVICE Source source_of(const Layer& layer, int axis, int output) {
  if (Layer::kExact) {
    // In integers, ties are ties. Coordinates are above -1, so the shift by one keeps them
    // positive.
    Index whole = layer.slope(axis) * output + layer.intercept(axis) + layer.divisor(axis);
    const Index rest = take(whole, layer.divisor(axis));
    const int below = int(whole) - 1;
    return {
        below, Real(rest) * (1 / Real(layer.divisor(axis))),
        rounded(below, rest == 0, 2 * rest == layer.divisor(axis), 2 * rest > layer.divisor(axis)),
        false};
  }
  const f64 x = layer.coordinate(axis, output), fraction = x - floor(x);
  const int below = saturating_cast<int>(op_max(op_min(floor(x), 1e9), -1e9));
  return {below, Real(fraction), rounded(below, fraction == 0, fraction == 0.5, fraction > 0.5),
          Layer::kExtrapolates && !(x >= 0 && x <= layer.in(axis) - 1)};
}

DEVICE Index offset_at(const Layer& layer, int axis, int position) {
  return smaller(larger(position, 0), layer.in(axis) - 1) * layer.x_stride(axis);
}

DEVICE void blend_in(Value* values, const Layer::X* x, Real weight) {
  const auto vector = load_vector<kWidth>(x);
  UNROLL
  for (int i = 0; i < kWidth; ++i)
    values[i] =
        Layer::kInterpolation == kNearest ? vector[i] : Value(values[i] + weight * vector[i]);
}

DEVICE void filter(const Layer& layer, const Layer::X* x, const Source& source, Value* values) {
  constexpr int kAxis = Layer::resized_axis(0);
  const Real squeeze = Layer::kAntialias ? Real(op_min(layer.scale(), 1.0)) : Real(1);
  const int radius = int(op_ceil((Layer::kInterpolation == kCubic ? 2 : 1) / squeeze));
  Real total = 0;
  for (int tap = 1 - radius; tap <= radius; ++tap) {
    const Real distance = op_abs(tap - source.fraction) * squeeze;
    const Real weight = Layer::kInterpolation == kCubic
                            ? cubic_weight(distance, Real(Layer::kCubicCoefficient))
                            : op_max(1 - distance, Real(0));
    if (weight == 0 || (Layer::kExcludeOutside && !is_within(source.below + tap, layer.in(kAxis))))
      continue;
    blend_in(values, x + offset_at(layer, kAxis, source.below + tap), weight);
    total += weight;
  }
  if (total == 0) return blend_in(values, x + offset_at(layer, kAxis, source.rounded), 1);
  UNROLL
  for (int i = 0; i < kWidth; ++i) values[i] = Value(values[i] / total);
}

DEVICE void interpolate(const Layer& layer, const Layer::X* x, const Source* sources,
                        Value* values) {
  constexpr bool kBlends = Layer::kInterpolation != kNearest;
  UNROLL
  for (int corner = 0; corner < (kBlends ? 1 << Layer::kResized : 1); ++corner) {
    Index offset = 0;
    Real weight = 1;
    UNROLL
    for (int i = 0; i < Layer::kResized; ++i) {
      const bool is_upper = corner >> i & 1;
      const Source& source = sources[i];
      const int position =
          kBlends ? source.below + (is_upper && source.fraction != 0) : source.rounded;
      offset += offset_at(layer, Layer::resized_axis(i), position);
      weight *= is_upper ? source.fraction : 1 - source.fraction;
    }
    blend_in(values, x + offset, weight);
  }
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  const Layer::X* x = layer.x();
  Index rest = item.row;
  Source sources[Layer::kResized];
  bool is_outside = false;
  UNROLL
  for (int axis = Layer::kRank - 1; axis >= 0; --axis) {
    const int output = axis == Layer::kRank - 1 ? item.channel : take(rest, layer.out(axis));
    if (Layer::slot(axis) < 0) {
      x += output * layer.x_stride(axis);
    } else {
      sources[larger(Layer::slot(axis), 0)] = source_of(layer, axis, output);
      is_outside |= sources[larger(Layer::slot(axis), 0)].is_outside;
    }
  }
  Value values[kWidth] = {};
  if (is_outside) {
    UNROLL
    for (Value& value : values) value = layer.outside();
  } else if (Layer::kFilters) {
    filter(layer, x, sources[0], values);
  } else {
    interpolate(layer, x, sources, values);
  }
  finish<kWidth>(layer, item.row, item.channel, values);
}
