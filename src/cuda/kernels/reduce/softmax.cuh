// Layer: kLanes, kLeavesPartials, kLogarithm, y, y_offset, y_step.
#include "reduce/lines.cuh"

static_assert(Value(0.5) != 0, "A softmax is of floats.");

// The sum of exp(x - peak).
struct Mass {
  Value peak;
  Value total;
};

template <typename Term>
DEVICE Value peak_of(Span span, Term term) {
  return fold(span, Limits<Value>::lowest(), term, [](Value a, Value b) { return op_max(a, b); });
}

DEVICE Mass mass_of_elements(const Layer& layer, const Line& line) {
  const auto at = [&](Index position) { return element(layer, line, position); };
  const Value peak = peak_of(line.elements, at);
  const Value shift = peak == Limits<Value>::lowest() ? 0 : peak;  // a mask may cover a whole part
  return {peak,
          sum_over(line.elements, [&](Index position) { return op_exp(at(position) - shift); })};
}

DEVICE Mass mass_of_parts(const Layer& layer, const Line& line) {
  const auto of = [&](Index part) { return partial<Mass>(layer, line, part); };
  const Value peak = peak_of(line.parts, [&](Index part) { return of(part).peak; });
  return {peak, sum_over(line.parts, [&](Index part) {
            return of(part).total * op_exp(of(part).peak - peak);
          })};
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  const Line line = this_line(layer);
  const Mass mass =
      has_partials(layer) ? mass_of_parts(layer, line) : mass_of_elements(layer, line);
  if (Layer::kLeavesPartials) return leave_partial(layer, line, mass);
  const Value scale = Layer::kLogarithm ? op_log(mass.total) : 1 / mass.total;
  for (Index position = line.elements.first + this_lane(); position < line.elements.end;
       position += Layer::kLanes) {
    const Value shifted = element(layer, line, position) - mass.peak;
    put(layer.y()[layer.y_offset(line.index) + position * layer.y_step()],
        Layer::kLogarithm ? shifted - scale : op_exp(shifted) * scale);
  }
}
