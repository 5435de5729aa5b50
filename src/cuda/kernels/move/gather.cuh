// The elements of a vector share their index where rows move whole, and their row where channels
// are taken.
// Layer: X, kTakesChannels, kWidth, channels, indices, indices_offset, indices_step, x, x_offset,
// x_step.
#include "common/row_items.cuh"
#include "move/indexing.cuh"

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth;
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  const Index element = item.row * layer.channels() + item.channel;
  const auto* indices = layer.indices() + layer.indices_offset(element);
  const auto* line = layer.x() + layer.x_offset(element);
  Index index[kWidth];
  Wide<Layer::X> values[kWidth] = {};
  if (Layer::kTakesChannels) {
    bool is_valid = true;
    UNROLL
    for (int i = 0; i < kWidth; ++i)
      is_valid &= resolve_index(layer, indices[i * layer.indices_step()], index[i]);
    if (is_valid) {
      UNROLL
      for (int i = 0; i < kWidth; ++i)
        values[i] = load_vector<1>(line + index[i] * layer.x_step())[0];
    }
  } else if (resolve_index(layer, *indices, index[0])) {
    const auto stored = load_vector<kWidth>(line + index[0] * layer.x_step());
    UNROLL
    for (int i = 0; i < kWidth; ++i) values[i] = stored[i];
  }
  finish<kWidth>(layer, item.row, item.channel, values);
}
