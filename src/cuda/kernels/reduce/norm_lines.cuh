// A norm's scale and shift, over any axes. The variance has a pass of its own, so a large mean
// costs it nothing.
// Layer: kAffine, kEpsilon, kGroupSize, kLanes, kLeavesPartials, beta, beta_step, first_channel,
// gamma, gamma_step, length, scale, scale_offset, scale_step, shift, shift_offset, shift_step.
#include "reduce/lines.cuh"

static_assert(Value(0.5) != 0, "A norm is of floats.");

struct Moments {
  Value count;
  Value excess;   // of the mean, over the line's first element
  Value squares;  // about the mean
};

DEVICE Moments moments_of_elements(const Layer& layer, const Line& line, Value pivot) {
  const auto at = [&](Index position) { return element(layer, line, position) - pivot; };
  const Value count = Value(line.elements.end - line.elements.first);
  const Value excess = sum_over(line.elements, at) / larger(count, Value(1));
  return {count, excess, sum_over(line.elements, [&](Index position) {
            const Value deviation = at(position) - excess;
            return deviation * deviation;
          })};
}

DEVICE Moments moments_of_parts(const Layer& layer, const Line& line) {
  const auto of = [&](Index part) { return partial<Moments>(layer, line, part); };
  const Value count = Value(layer.length());
  const Value excess =
      sum_over(line.parts, [&](Index part) { return of(part).count * of(part).excess; }) / count;
  return {count, excess, sum_over(line.parts, [&](Index part) {
            const Value deviation = of(part).excess - excess;
            return of(part).squares + of(part).count * deviation * deviation;
          })};
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Line line = this_line(layer);
  const Value pivot = line.exists && layer.length() > 0 ? element(layer, line, 0) : 0;
  const Moments moments =
      has_partials(layer) ? moments_of_parts(layer, line) : moments_of_elements(layer, line, pivot);
  if (Layer::kLeavesPartials) return leave_partial(layer, line, moments);
  if (!line.exists) return;
  const Value spread = op_sqrt(moments.squares / moments.count + Value(Layer::kEpsilon));
  for (int member = this_lane(); member < Layer::kGroupSize; member += Layer::kLanes) {
    const Index channel = layer.first_channel(line.index) + member;
    const Value scale =
        (Layer::kAffine ? widen(layer.gamma()[channel * layer.gamma_step()]) : 1) / spread;
    const Value bias = Layer::kAffine ? widen(layer.beta()[channel * layer.beta_step()]) : 0;
    put(layer.scale()[layer.scale_offset(line.index) + member * layer.scale_step()], scale);
    put(layer.shift()[layer.shift_offset(line.index) + member * layer.shift_step()],
        bias - (pivot + moments.excess) * scale);
  }
}
