#include "ir/scan.hpp"

#include <cstring>

#include "reference/evaluate.hpp"
#include "reference/operations.hpp"

namespace cuboid::reference {
namespace {

// Calls copy(offset in the sequence, offset in the item, bytes) on each run of one item.
template <typename Copy>
void for_each_run(const Tensor& sequence, int axis, int64_t position, Copy copy) {
  if (sequence.count() == 0) return;
  const std::span<const int64_t> extents = sequence.extents();
  const int64_t bytes = element_count(extents.subspan(axis + 1)) * size_bytes(sequence.type());
  const int64_t runs = element_count(extents.first(axis));
  for (int64_t run = 0; run < runs; ++run) {
    copy(((run * extents[axis]) + position) * bytes, run * bytes, bytes);
  }
}

Tensor item_at(const Tensor& sequence, int axis, int64_t position) {
  Extents extents = sequence.extents();
  extents.erase(extents.begin() + axis);
  Tensor item(sequence.type(), extents);
  for_each_run(sequence, axis, position, [&](int64_t whole, int64_t part, int64_t bytes) {
    std::memcpy(item.mutable_data<std::byte>() + part, sequence.bytes().data() + whole, bytes);
  });
  return item;
}

void set_item(Tensor& sequence, int axis, int64_t position, const Tensor& item) {
  for_each_run(sequence, axis, position, [&](int64_t whole, int64_t part, int64_t bytes) {
    std::memcpy(sequence.mutable_data<std::byte>() + whole, item.bytes().data() + part, bytes);
  });
}

}  // namespace

std::vector<Tensor> compute(const Scan& op, const Call& call) {
  const int64_t steps = call.inputs[first_sequence(op)].extents()[op.sequence_axes[0]];
  std::vector<Tensor> results(op.states);
  for (const int axis : op.output_axes) {
    const TensorType& type = op.body->signature().outputs[results.size()].type;
    Extents extents = cuboid::evaluate(type.shape, call.symbols);
    extents.insert(extents.begin() + axis, steps);
    results.emplace_back(type.element, extents);
  }

  std::vector<Tensor> inputs(call.inputs.begin(), call.inputs.end());
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t position = op.reverse ? steps - 1 - step : step;
    for (int i = first_sequence(op); i < first_invariant(op); ++i) {
      inputs[i] = item_at(call.inputs[i], op.sequence_axes[i - first_sequence(op)], position);
    }
    const std::vector<Tensor> outputs = evaluate_bound(*op.body, inputs, call.symbols);
    for (int i = 0; i < op.states; ++i) results[i] = inputs[i] = outputs[i];
    for (size_t i = op.states; i < outputs.size(); ++i) {
      set_item(results[i], op.output_axes[i - op.states], position, outputs[i]);
    }
  }
  return results;
}

}  // namespace cuboid::reference
