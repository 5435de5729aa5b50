// Resize. Nearest and linear take several axes at once; a wider filter takes one axis a launch.
// Layer: X, kAntialias, kCubicCoefficient, kExcludeOutside, kFilters, kInterpolation, kRank,
// kResized, in, out, outside, resized_axis, scale, slot, x, x_stride.
#include "common/row_items.cuh"
#include "sample/cubic.cuh"
#include "sample/resize_sources.cuh"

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
    interpolate<0>(layer, x, sources, values);
  }
  finish<kWidth>(layer, item.row, item.channel, values);
}
