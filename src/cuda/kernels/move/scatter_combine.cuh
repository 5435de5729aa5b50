// Combines updates into a copy of the data, in the same order on every run. They are sorted by
// target, so those of one target form a group, which may be the whole line. It is folded as a tree,
// a level a launch: the line is cut into spans, and a thread folds what one group has in one span.
// If the group starts there, the result goes into its target; else it is left for the next level.
// Layer: Value, kCombination, kFanIn, kStep, length, lines, partials, positions, sorted_offset,
// sorted_step, targets, updates, updates_offset, updates_step, y, y_offset, y_step.
#include "common/threads.cuh"

typedef Layer::Value Value;
enum ScatterCombine { kReplace, kAdd, kMultiply, kMax, kMin };
static_assert(Layer::kCombination != kReplace, "Updates that replace need no sorting.");
static_assert(Layer::kStep == 1 || Layer::kStep % Layer::kFanIn == 0,
              "A later level must step from one partial result to another.");

DEVICE Value combined(Value old, Value update) {
  if (Layer::kCombination == kAdd) return op_add(old, update);
  if (Layer::kCombination == kMultiply) return op_mul(old, update);
  return Layer::kCombination == kMax ? op_max(old, update) : op_min(old, update);
}

KERNEL(Layer::kThreads, 1) {
  constexpr i64 kStep = Layer::kStep, kSpan = kStep * Layer::kFanIn;
  await_earlier_kernels();
  Index own = global_thread();
  const Index line = take(own, layer.lines());
  if (own >= layer.length()) return;
  const auto sorted = [&](i64 i) {
    return layer.sorted_offset(line) + Index(i) * layer.sorted_step();
  };
  const i64 target = layer.targets()[sorted(own)];
  const bool starts_group = own == 0 || layer.targets()[sorted(own - 1)] != target;
  if (target < 0 || (!starts_group && own % kSpan != 0)) return;

  const auto partial = [&](i64 i) {
    return layer.partials() + i / Layer::kFanIn * layer.lines() + line;
  };
  const auto term = [&](i64 i) -> Value {
    if (kStep > 1) return *partial(i);
    return widen(layer.updates()[layer.updates_offset(line) +
                                 layer.positions()[sorted(i)] * layer.updates_step()]);
  };
  auto& result = layer.y()[layer.y_offset(line) + target * layer.y_step()];
  Value total = starts_group ? Value(widen(result)) : term(own);
  if (starts_group && kStep == 1) total = combined(total, term(own));
  const i64 end = smaller<i64>((own / kSpan + 1) * kSpan, layer.length());
  for (i64 i = (own / kStep + 1) * kStep; i < end && layer.targets()[sorted(i)] == target;
       i += kStep)
    total = combined(total, term(i));
  if (starts_group) {
    put(result, total);
  } else {
    *partial(own) = total;
  }
}
