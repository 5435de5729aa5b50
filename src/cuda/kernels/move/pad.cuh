// Pad in every mode. A thread takes several channels only when the last axis is not padded.
// Layer: X, kMode, kRank, kWidth, before, fill, in, out, x, x_stride.
#include "common/row_items.cuh"

enum PadMode { kConstant, kReflect, kEdge, kWrap, kSymmetric };
static_assert(Layer::kRank >= 1, "Only a tensor with an axis can be padded.");
static_assert(sizeof(Layer::X) * Layer::kWidth <= sizeof(Unit), "A vector must fit a unit.");

DEVICE int wrapped(int position, int period) {
  const int remainder = position % period;
  return remainder < 0 ? remainder + period : remainder;
}

DEVICE int source_of(int position, int extent) {
  if (Layer::kMode == kConstant || is_within(position, extent)) return position;
  if (Layer::kMode == kEdge || extent == 1) return position < 0 ? 0 : extent - 1;
  if (Layer::kMode == kWrap) return wrapped(position, extent);
  const int period = Layer::kMode == kReflect ? 2 * extent - 2 : 2 * extent;
  const int folded = wrapped(position, period);
  return folded < extent ? folded : period - folded - (Layer::kMode == kSymmetric);
}

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth;
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  Index rest = item.row, offset = 0;
  bool inside = true;
  UNROLL
  for (int axis = Layer::kRank - 1; axis >= 0; --axis) {
    const int output = axis == Layer::kRank - 1 ? item.channel : take(rest, layer.out(axis));
    const int position = source_of(output - layer.before(axis), layer.in(axis));
    inside = inside && is_within(position, layer.in(axis));
    offset += position * layer.x_stride(axis);
  }
  Wide<Layer::X> values[kWidth];
  if (inside) {
    const auto vector = load_vector<kWidth>(layer.x() + offset);
    UNROLL
    for (int i = 0; i < kWidth; ++i) values[i] = vector[i];
  } else {
    UNROLL
    for (int i = 0; i < kWidth; ++i) values[i] = widen(*layer.fill());
  }
  finish<kWidth>(layer, item.row, item.channel, values);
}
