// A tensor whose elements follow from their index and the input's shape.
// Layer: kWidth, element, vectors.
#include "common/row_items.cuh"

static_assert(Layer::kWidth == 1, "A thread generates one element.");

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  const i64 value = layer.element(item.row * layer.vectors() + item.channel);
  finish<1>(layer, item.row, item.channel, &value);
}
