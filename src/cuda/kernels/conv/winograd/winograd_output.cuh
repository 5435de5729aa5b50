// Both results of a pair, from the sums of its four points, which lie side by side.
// Layer: kFilters, kWidth, sums.
#include "common/row_items.cuh"
#include "conv/winograd/pairs.cuh"

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth;
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  Vector<f32, kWidth> sums[4];
  UNROLL
  for (int i = 0; i < 4; ++i)
    sums[i] =
        load_vector<kWidth>(layer.sums() + (4 * item.row + i) * Layer::kFilters + item.channel);
  UNROLL
  for (int which = 0; which < 2; ++which) {
    f32 results[kWidth];
    UNROLL
    for (int i = 0; i < kWidth; ++i)
      results[i] = sums[0][i] + (which == 0 ? sums[1][i] : -sums[1][i]) + sums[2 + which][i];
    Index row = item.row;
    if (to_result_row(layer, row, which)) finish<kWidth>(layer, row, item.channel, results);
  }
}
