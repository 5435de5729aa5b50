// A thread finds its element's rank by counting those ahead of it, and gives up at k.
// Layer: X, kLargest, indices, indices_offset, indices_step, k, length, lines, x, x_offset, x_step,
// y, y_offset, y_step.
#include "common/ranking.cuh"
#include "common/threads.cuh"

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  Index line = global_thread();
  const Index position = take(line, layer.length());
  if (line >= layer.lines()) return;
  const Layer::X* x = layer.x() + layer.x_offset(line);
  const auto own = widen(x[position * layer.x_step()]);
  Index rank = 0;
  // Looking both ways from the element ends early on sorted data too.
  const Index reach = larger(position, layer.length() - 1 - position);
  for (Index distance = 1; distance <= reach && rank < layer.k(); ++distance) {
    if (distance <= position) {
      const auto other = widen(x[(position - distance) * layer.x_step()]);
      rank += !(Layer::kLargest ? exceeds(own, other) : exceeds(other, own));
    }
    if (position + distance < layer.length()) {
      const auto other = widen(x[(position + distance) * layer.x_step()]);
      rank += Layer::kLargest ? exceeds(other, own) : exceeds(own, other);
    }
  }
  if (rank >= layer.k()) return;
  put(layer.y()[layer.y_offset(line) + rank * layer.y_step()], own);
  layer.indices()[layer.indices_offset(line) + rank * layer.indices_step()] = position;
}
