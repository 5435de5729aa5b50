// Layer: X, kWidth, indices, indices_offset, vectors, x, x_offset, x_step.
#include "common/row_items.cuh"
#include "move/indexing.cuh"

static_assert(Layer::kWidth == 1,
              "A gather moves one element a thread, since each has its own index.");

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  const Index element = item.row * layer.vectors() + item.channel;
  Index index;
  Wide<Layer::X> value = 0;
  if (resolve_index(layer, layer.indices()[layer.indices_offset(element)], index)) {
    value = widen(layer.x()[layer.x_offset(element) + index * layer.x_step()]);
  }
  finish<1>(layer, item.row, item.channel, &value);
}
