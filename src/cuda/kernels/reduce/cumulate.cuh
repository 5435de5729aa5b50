// Layer: Total, kExclusive, kProduct, kReverse, y, y_offset, y_step.
#include "reduce/lines.cuh"

KERNEL(Layer::kThreads, 1) {
  typedef Layer::Total Total;
  await_earlier_kernels();
  const Line line = this_line(layer);
  Total total = Layer::kProduct ? 1 : 0;
  for (Index i = 0; i < line.length; ++i) {
    const Index position = Layer::kReverse ? line.length - 1 - i : i;
    const Total before = total, value = element(layer, line, position);
    total = Layer::kProduct ? op_mul(total, value) : op_add(total, value);
    put(layer.y()[layer.y_offset(line.index) + position * layer.y_step()],
        Value(Layer::kExclusive ? before : total));
  }
}
