#pragma once

// Where the outputs of a Resize lie in its input, and how neighbours there are blended.
// Layer: Real, X, kExact, kExtrapolates, kFilters, kInterpolation, kRank, kResized, kRounding,
// kWidth, coordinate, divisor, in, intercept, resized_axis, slope, slot, x_stride.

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

// Along the resized axes from the kFirst on.
template <int kFirst>
DEVICE void interpolate(const Layer& layer, const Layer::X* x, const Source* sources,
                        Value* values) {
  constexpr bool kBlends = Layer::kInterpolation != kNearest;
  UNROLL
  for (int corner = 0; corner < (kBlends ? 1 << (Layer::kResized - kFirst) : 1); ++corner) {
    Index offset = 0;
    Real weight = 1;
    UNROLL
    for (int i = kFirst; i < Layer::kResized; ++i) {
      const bool is_upper = corner >> (i - kFirst) & 1;
      const Source& source = sources[i];
      const int position =
          kBlends ? source.below + (is_upper && source.fraction != 0) : source.rounded;
      offset += offset_at(layer, Layer::resized_axis(i), position);
      weight *= is_upper ? source.fraction : 1 - source.fraction;
    }
    blend_in(values, x + offset, weight);
  }
}
