// The elements of a vector share their index, so it is wider than one only where rows move whole.
// Layer: X, kWidth, channels, indices, indices_offset, x, x_offset, x_step.
#include "common/row_items.cuh"
#include "move/indexing.cuh"

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth;
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  const Index element = item.row * layer.channels() + item.channel;
  Index index;
  Wide<Layer::X> values[kWidth] = {};
  if (resolve_index(layer, layer.indices()[layer.indices_offset(element)], index)) {
    const auto stored =
        load_vector<kWidth>(layer.x() + layer.x_offset(element) + index * layer.x_step());
    UNROLL
    for (int i = 0; i < kWidth; ++i) values[i] = stored[i];
  }
  finish<kWidth>(layer, item.row, item.channel, values);
}
