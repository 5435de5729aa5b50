// Writes updates into a copy of the data. Where several meet, the last one stays, so there are two
// passes: each update raises its target's claim to its own position, from -1, and then the one that
// holds the claim writes.
// Layer: kWrites, claims, indices, indices_offset, indices_step, length, lines, updates,
// updates_offset, updates_step, y, y_offset, y_step.
#include "move/indexing.cuh"

static_assert(IsSame<decltype(Layer().claims()), int*>::value,
              "A claim is a position in 32 bits, which is what atomic_max takes.");

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  Index position = global_thread();
  const Index line = take(position, layer.lines());
  if (position >= layer.length()) return;
  Index index;
  const auto given = layer.indices()[layer.indices_offset(line) + position * layer.indices_step()];
  if (!resolve_index(layer, given, index)) return;
  int* claim = layer.claims() + index * layer.lines() + line;
  if (!Layer::kWrites) {
    atomic_max(claim, int(position));
  } else if (*claim == position) {
    put(layer.y()[layer.y_offset(line) + index * layer.y_step()],
        widen(layer.updates()[layer.updates_offset(line) + position * layer.updates_step()]));
  }
}
