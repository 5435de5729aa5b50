// Layer: kLanes, kLogarithm, y, y_offset, y_step.
#include "reduce/lines.cuh"

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Line line = this_line(layer);
  const auto at = [&](Index position) { return element(layer, line, position); };
  const Value peak =
      fold_line(line, Limits<Value>::lowest(), at, [](Value a, Value b) { return op_max(a, b); });
  const Value total = sum_line(line, [&](Index position) { return op_exp(at(position) - peak); });
  const Value scale = Layer::kLogarithm ? op_log(total) : 1 / total;
  for (Index position = line.lane; position < line.length; position += Layer::kLanes) {
    const Value shifted = at(position) - peak;
    put(layer.y()[layer.y_offset(line.index) + position * layer.y_step()],
        Layer::kLogarithm ? shifted - scale : op_exp(shifted) * scale);
  }
}
