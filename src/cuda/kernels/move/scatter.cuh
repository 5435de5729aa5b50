// Writes updates into a copy of the data. Updates of one line may meet, and must then act in order,
// with the same result on every run. So each pass is one of:
//   kCombine  a thread applies all updates of a line;
//   kClaim    each update raises its target's claim to its own position, from -1;
//   kWrite    the update that holds the claim writes.
// Layer: kCombination, kPass, claims, indices, indices_offset, indices_step, length, lines,
// updates, updates_offset, updates_step, y, y_offset, y_step.
#include "move/indexing.cuh"

enum ScatterPass { kCombine, kClaim, kWrite };
enum ScatterCombine { kReplace, kAdd, kMultiply, kMax, kMin };

template <typename T>
DEVICE T combined(T old, T update) {
  if (Layer::kCombination == kAdd) return op_add(old, update);
  if (Layer::kCombination == kMultiply) return op_mul(old, update);
  if (Layer::kCombination == kMax) return op_max(old, update);
  return Layer::kCombination == kMin ? op_min(old, update) : update;
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  Index position = global_thread();
  const Index line = take(position, layer.lines());
  const Index end = Layer::kPass == kCombine ? (position == 0 ? layer.length() : 0)
                                             : smaller(position + 1, layer.length());
  for (; position < end; ++position) {
    Index index;
    const auto given =
        layer.indices()[layer.indices_offset(line) + position * layer.indices_step()];
    if (!resolve_index(layer, given, index)) continue;
    int* claim = layer.claims() + index * layer.lines() + line;
    if (Layer::kPass == kClaim) {
      atomic_max(claim, int(position));
    } else if (Layer::kPass == kCombine || *claim == position) {
      auto& target = layer.y()[layer.y_offset(line) + index * layer.y_step()];
      const auto update =
          layer.updates()[layer.updates_offset(line) + position * layer.updates_step()];
      put(target, combined(widen(target), widen(update)));
    }
  }
}
