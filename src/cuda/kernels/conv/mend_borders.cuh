// Adds a row of a table to each voxel whose window meets padding. The row counts, for each axis,
// the taps that are cut off before the input and those behind it.
// Layer: kWidth, after, before, face, faces, out, table, table_pitch.
#include "common/row_items.cuh"

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const RowItem item = this_item(layer);
  if (!item.exists) return;
  // The items are the faces across each axis in turn.
  Index sample = item.row;
  Index within = take(sample, layer.faces());
  int across = 0;
  UNROLL
  for (int axis = 0; axis < 2; ++axis) {
    if (across < axis || within < layer.face(axis)) continue;
    within -= layer.face(axis);
    ++across;
  }
  Index row = 0, step = 1;
  int kind = 0, kinds = 1;
  UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    const int before = Layer::before(axis), after = Layer::after(axis), out = layer.out(axis);
    int at = take(within, axis == across ? larger(smaller(before + after, out), 1) : out);
    if (axis == across && at >= before) at += larger(out - before - after, 0);
    const int cut = larger(before - at, 0) * (after + 1) + larger(at - (out - 1 - after), 0);
    if (axis < across && cut > 0) return;  // an earlier face has it
    row += at * step;
    step *= out;
    kind += cut * kinds;
    kinds *= (before + 1) * (after + 1);
  }
  const auto amounts =
      load_vector<Layer::kWidth>(layer.table() + kind * layer.table_pitch() + item.channel);
  finish<Layer::kWidth>(layer, sample * step + row, item.channel, amounts.lanes);
}
