// Adds, in order, the partial results of a convolution that was split along its depth.
// Layer: Sum, kSplits, kWidth, partial, partial_pitch, rows.
#include "common/row_items.cuh"
#include "conv/conv_output.cuh"

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth;
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  const Place place = place_of(layer, item.row, item.channel, item.exists);
  if (!place.exists) return;
  Layer::Sum sums[kWidth] = {};
  UNROLL
  for (int split = 0; split < Layer::kSplits; ++split) {
    const auto part = load_vector<kWidth>(
        layer.partial() + (split * layer.rows() + item.row) * layer.partial_pitch() + item.channel);
    UNROLL
    for (int i = 0; i < kWidth; ++i) sums[i] += part[i];
  }
  finish<kWidth>(layer, place.row, place.channel, sums);
}
