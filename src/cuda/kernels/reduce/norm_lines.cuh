// A norm's scale and shift, over any axes. The variance has a pass of its own, so a large mean
// costs it nothing.
// Layer: kAffine, kEpsilon, kGroupSize, kLanes, beta, beta_step, first_channel, gamma, gamma_step,
// scale, scale_offset, scale_step, shift, shift_offset, shift_step.
#include "reduce/lines.cuh"

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Line line = this_line(layer);
  const Value pivot = line.length > 0 ? element(layer, line, 0) : 0;
  const auto at = [&](Index position) { return element(layer, line, position) - pivot; };
  const Value excess = sum_line(line, at) / Value(line.length);
  const Value squares = sum_line(line, [&](Index position) {
    const Value deviation = at(position) - excess;
    return deviation * deviation;
  });
  if (!line.exists) return;
  const Value spread = op_sqrt(squares / Value(line.length) + Value(Layer::kEpsilon));
  for (int member = line.lane; member < Layer::kGroupSize; member += Layer::kLanes) {
    const Index channel = layer.first_channel(line.index) + member;
    const Value scale =
        (Layer::kAffine ? widen(layer.gamma()[channel * layer.gamma_step()]) : 1) / spread;
    const Value bias = Layer::kAffine ? widen(layer.beta()[channel * layer.beta_step()]) : 0;
    put(layer.scale()[layer.scale_offset(line.index) + member * layer.scale_step()], scale);
    put(layer.shift()[layer.shift_offset(line.index) + member * layer.shift_step()],
        bias - (pivot + excess) * scale);
  }
}
