// Layer: kLargest, kLastOfTies, kLeavesPartials, y, y_offset.
#include "common/ranking.cuh"
#include "reduce/lines.cuh"

struct Best {
  Value value;
  Index position;  // negative before the first element
};

DEVICE bool beats(Value a, Value b) {
  return Layer::kLargest ? exceeds(a, b) : a < b || (a != a && b == b);
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Line line = this_line(layer);
  const Best best = fold_line(
      layer, line, Best{Value(0), -1},
      [&](Index position) { return Best{element(layer, line, position), position}; },
      [](Best a, Best b) {
        if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
        if (beats(a.value, b.value)) return a;
        if (beats(b.value, a.value)) return b;
        return (a.position > b.position) == Layer::kLastOfTies ? a : b;
      });
  if (Layer::kLeavesPartials) return leave_partial(layer, line, best);
  if (line.exists && this_lane() == 0) layer.y()[layer.y_offset(line.index)] = best.position;
}
