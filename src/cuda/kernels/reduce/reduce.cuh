// Layer: Total, kKind, kLeavesPartials, length, y, y_offset.
#include "reduce/lines.cuh"

enum ReduceKind { kSum, kMean, kMax, kMin, kProduct };
static_assert(sizeof(Layer::Total) >= sizeof(Value), "A total must hold any one element.");

KERNEL(Layer::kThreads, 1) {
  typedef Layer::Total Total;  // a mean of integers needs more room than they have
  constexpr int kKind = Layer::kKind;
  await_earlier_kernels();
  const Line line = this_line(layer);
  const Total identity = kKind == kMax   ? Limits<Total>::lowest()
                         : kKind == kMin ? Limits<Total>::highest()
                                         : Total(kKind == kProduct);
  Total total = fold_line(
      layer, line, identity, [&](Index position) { return Total(element(layer, line, position)); },
      [](Total a, Total b) {
        if (kKind == kMax) return op_max(a, b);
        if (kKind == kMin) return op_min(a, b);
        return kKind == kProduct ? op_mul(a, b) : op_add(a, b);
      });
  if (Layer::kLeavesPartials) return leave_partial(layer, line, total);
  if (kKind == kMean) total = op_div(total, Total(layer.length()));
  if (line.exists && this_lane() == 0) put(layer.y()[layer.y_offset(line.index)], Value(total));
}
