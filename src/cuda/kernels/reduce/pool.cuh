// Pooling of any rank, type and size: a thread walks one window, and several share a huge one.
// Layer: X, kKind, kLanes, kPointwise, kRank, kTaps, kWidth, rows, vectors, voxels, x, x_pitch.
#include "common/output.cuh"
#include "common/ranking.cuh"
#include "common/window.cuh"
#include "reduce/lanes.cuh"
#include "reduce/pool_rules.cuh"

typedef Wide<Layer::X> Value;
static_assert(sizeof(Layer::X) * Layer::kWidth <= sizeof(Unit), "A vector must fit a unit.");

struct Best {
  Value value;
  i64 voxel;  // negative before the first tap
};

DEVICE Best better(Best a, Best b) {
  if (a.voxel < 0 || b.voxel < 0) return a.voxel < 0 ? b : a;
  return exceeds(a.value, b.value) || (!exceeds(b.value, a.value) && a.voxel < b.voxel) ? a : b;
}

DEVICE Value pooled(Value a, Value b) { return Layer::kKind == kMax ? op_max(a, b) : op_add(a, b); }

KERNEL(Layer::kThreads, 1) {
  constexpr int kWidth = Layer::kWidth, kKind = Layer::kKind;
  await_earlier_kernels();
  Index row = item_of_lanes();
  const Index channel = take(row, layer.vectors()) * kWidth;
  if (row >= layer.rows()) return;
  const Corner corner = corner_of(layer, row);
  Value totals[kWidth];
  i64 best[kWidth];
  UNROLL
  for (int i = 0; i < kWidth; ++i) {
    totals[i] = kKind == kMax ? Limits<Value>::lowest() : Value(0);
    best[i] = -1;
  }
  int read = 0;
  for (int tap = this_lane(); tap < Layer::kTaps; tap += Layer::kLanes) {
    Index voxel;
    if (!locate(layer, corner, tap, voxel)) continue;
    const auto values = load_vector<kWidth>(layer.x() + voxel * layer.x_pitch() + channel);
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      if (kKind != kIndexOfMax) {
        totals[i] = pooled(totals[i], values[i]);
      } else if (read == 0 || exceeds(values[i], totals[i])) {
        totals[i] = values[i];
        best[i] = voxel % layer.voxels();
      }
    }
    ++read;
  }
  read = across_lanes(read, [](int a, int b) { return a + b; });
  UNROLL
  for (int i = 0; i < kWidth; ++i) {
    if (kKind == kIndexOfMax) {
      best[i] =
          across_lanes(Best{totals[i], best[i]}, [](Best a, Best b) { return better(a, b); }).voxel;
    } else {
      totals[i] = across_lanes(totals[i], [](Value a, Value b) { return pooled(a, b); });
    }
  }
  if (this_lane() != 0) return;
  if (kKind == kIndexOfMax) return finish<kWidth>(layer, row, channel, best);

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
  finish<kWidth>(layer, row, channel, totals);
}
