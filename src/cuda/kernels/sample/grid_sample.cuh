// Layer: Grid, X, kAlignCorners, kBorder, kInterpolation, kRank, kWidth, grid, grid_offset,
// grid_step, in, sample_offset, x, x_stride.
#include "common/row_items.cuh"
#include "sample/cubic.cuh"

typedef Wide<Layer::X> Value;
typedef Wide<Layer::Grid> Real;
enum Interpolation { kNearest, kLinear, kCubic };
enum Border { kZeros, kEdge, kReflection };
constexpr int kTaps = 1 << Layer::kInterpolation;  // per axis
static_assert(Layer::kRank >= 1 && Layer::kRank * Layer::kInterpolation < 31,
              "A grid must have an axis, and an int must count a point's corners.");
static_assert(sizeof(Layer::X) * Layer::kWidth <= sizeof(Unit), "A vector must fit a unit.");

struct Taps {
  int positions[kTaps];  // negative for one that reads zero
  Real weights[kTaps];
};

DEVICE int source_of(int position, int extent) {
  if (is_within(position, extent)) return position;
  if (Layer::kBorder == kZeros) return -1;
  if (Layer::kBorder == kEdge || extent == 1) return position < 0 ? 0 : extent - 1;
  const int period = Layer::kAlignCorners ? 2 * extent - 2 : 2 * extent;
  const int folded = op_mod(position, period);
  return folded < extent ? folded : period - folded - !Layer::kAlignCorners;
}

DEVICE Taps taps_of(Real normalised, int extent) {
  constexpr Real kFar = 1e9;
  Real x = Layer::kAlignCorners ? (normalised + 1) / 2 * (extent - 1)
                                : (rounded_product(normalised + 1, Real(extent)) - 1) / 2;
  x = x != x ? -kFar : op_max(op_min(x, kFar), -kFar);
  const Real margin = Layer::kAlignCorners ? 0 : 0.5, last = extent - 1;
  if (Layer::kBorder == kEdge && (x < -margin || x > last + margin)) x = x < 0 ? 0 : last;
  const Real first = Layer::kInterpolation == kNearest
                         ? op_round(x)
                         : op_floor(x) - (Layer::kInterpolation == kCubic);
  Taps taps;
  UNROLL
  for (int i = 0; i < kTaps; ++i) {
    taps.positions[i] = source_of(int(first) + i, extent);
    const Real distance = op_abs(first - x + i);
    taps.weights[i] = Layer::kInterpolation == kNearest  ? 1
                      : Layer::kInterpolation == kLinear ? 1 - distance
                                                         : cubic_weight(distance, Real(-0.75));
  }
  return taps;
}

KERNEL(Layer::kThreads, 1) {
  constexpr int kRank = Layer::kRank, kWidth = Layer::kWidth;
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  Taps taps[kRank];
  UNROLL
  for (int axis = 0; axis < kRank; ++axis) {
    const auto given =
        layer.grid()[layer.grid_offset(item.row) + (kRank - 1 - axis) * layer.grid_step()];
    taps[axis] = taps_of(widen(given), layer.in(axis));
  }
  const Layer::X* x =
      layer.x() + layer.sample_offset(item.row) + item.channel * layer.x_stride(kRank + 1);
  Value values[kWidth] = {};
  UNROLL
  for (int corner = 0; corner < 1 << (kRank * Layer::kInterpolation); ++corner) {
    int rest = corner;
    Index offset = 0;
    Real weight = 1;
    bool inside = true;
    UNROLL
    for (int axis = 0; axis < kRank; ++axis) {
      const int tap = take(rest, kTaps);
      inside &= taps[axis].positions[tap] >= 0;
      offset += taps[axis].positions[tap] * layer.x_stride(axis + 1);
      weight *= taps[axis].weights[tap];
    }
    if (!inside) continue;
    const auto vector = load_vector<kWidth>(x + offset);
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      values[i] =
          Layer::kInterpolation == kNearest ? vector[i] : Value(values[i] + weight * vector[i]);
    }
  }
  finish<kWidth>(layer, item.row, item.channel, values);
}
