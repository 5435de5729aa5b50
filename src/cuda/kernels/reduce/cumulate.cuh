// The lanes take neighbouring elements, and carry a running total from one such step to the next.
// Layer: Total, kExclusive, kLanes, kLeavesPartials, kProduct, kReverse, length, y, y_offset,
// y_step.
#include "reduce/lines.cuh"

typedef Layer::Total Total;
static_assert(Layer::kLanes <= 32, "A running total's lanes must lie within a warp.");

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Line line = this_line(layer);
  const Total identity = Layer::kProduct ? 1 : 0;
  const auto combine = [](Total a, Total b) {
    return Layer::kProduct ? op_mul(a, b) : op_add(a, b);
  };
  const auto position_of = [&](Index i) { return Layer::kReverse ? layer.length() - 1 - i : i; };
  const auto at = [&](Index i) { return Total(element(layer, line, position_of(i))); };
  if (Layer::kLeavesPartials)
    return leave_partial(layer, line, fold(line.elements, identity, at, combine));

  const auto of_part = [&](Index part) { return partial<Total>(layer, line, part); };
  Total carried = has_partials(layer) ? fold({0, line.part}, identity, of_part, combine) : identity;
  for (Index first = line.elements.first; first < line.elements.end; first += Layer::kLanes) {
    const Index i = first + this_lane();
    const Total value = i < line.elements.end ? at(i) : identity;
    // `group` is the total of a group of lanes, which doubles in each round.
    Total before = carried, group = value;
    UNROLL
    for (int lanes = 1; lanes < Layer::kLanes; lanes *= 2) {
      const Total other = shuffled(group, lanes);
      if (this_lane() & lanes) before = combine(before, other);
      group = combine(group, other);
    }
    carried = combine(carried, group);
    if (i >= line.elements.end) continue;
    put(layer.y()[layer.y_offset(line.index) + position_of(i) * layer.y_step()],
        Value(Layer::kExclusive ? before : combine(before, value)));
  }
}
