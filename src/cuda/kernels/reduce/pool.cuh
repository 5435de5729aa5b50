// Pooling of any rank, type and size: a thread walks one window.
// Layer: X, kKind, kPointwise, kRank, kTaps, kWidth, voxels, x, x_pitch.
#include "common/ranking.cuh"
#include "common/row_items.cuh"
#include "common/window.cuh"
#include "reduce/pool_rules.cuh"

KERNEL(Layer::kThreads, 1) {
  typedef Wide<Layer::X> Value;
  constexpr int kWidth = Layer::kWidth, kKind = Layer::kKind;
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  const Corner corner = corner_of(layer, item.row);
  Value totals[kWidth];
  i64 best[kWidth];
  UNROLL
  for (int i = 0; i < kWidth; ++i) {
    totals[i] = kKind == kMax ? Limits<Value>::lowest() : Value(0);
    best[i] = -1;
  }
  int read = 0;
  for (int tap = 0; tap < Layer::kTaps; ++tap) {
    Index voxel;
    if (!locate(layer, corner, tap, voxel)) continue;
    const auto values = load_vector<kWidth>(layer.x() + voxel * layer.x_pitch() + item.channel);
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      if (kKind != kIndexOfMax) {
        totals[i] = kKind == kMax ? op_max(totals[i], values[i]) : op_add(totals[i], values[i]);
      } else if (read == 0 || exceeds(values[i], totals[i])) {
        totals[i] = values[i];
        best[i] = voxel % layer.voxels();
      }
    }
    ++read;
  }
  if (kKind == kIndexOfMax) return finish<kWidth>(layer, item.row, item.channel, best);

  int counted = 1;
  UNROLL
  for (int axis = 0; axis < Layer::kRank; ++axis) {
    if (!Layer::kPointwise) counted *= counted_taps(layer, axis, corner.at[axis]);
  }
  UNROLL
  for (int i = 0; i < kWidth; ++i) {
    if (kKind == kMean) totals[i] = op_div(totals[i], Value(counted));
    if (kKind == kMax && counted > read) totals[i] = op_max(totals[i], Value(0));
  }
  finish<kWidth>(layer, item.row, item.channel, totals);
}
