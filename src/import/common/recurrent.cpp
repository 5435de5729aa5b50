#include "import/common/recurrent.hpp"

#include <algorithm>

#include "import/common/layout.hpp"

namespace cuboid::importer {
namespace {

Dim common_length(const std::vector<Sequence>& sequences) {
  expect(!sequences.empty(), "a recurrence has a sequence");
  GraphBuilder& builder = sequences[0].values.builder();
  Dim length = sequences[0].values.extent(sequences[0].time_axis);
  for (const Sequence& sequence : sequences) {
    const Dim own = sequence.values.extent(sequence.time_axis);
    builder.require_equal(length, own, "the lengths of the sequences");
    length = plainer(length, own);
  }
  builder.require_at_least(length, 1, "the number of steps");
  return length;
}

// `next`, with its extents spelled as those of `state`.
Value like_state(Value next, Value state) {
  if (next.type() != state.type() || next.rank() != state.rank()) {
    fail("a state must keep its type from step to step, but {} becomes {}", state.to_text(),
         next.to_text());
  }
  for (int axis = 0; axis < state.rank(); ++axis) {
    state.builder().require_equal(state.extent(axis), next.extent(axis),
                                  "a state's extents before and after a step");
  }
  return reshape(next, state.shape());
}

StepResults checked_step(const Step& step, std::span<const Value> states,
                         std::span<const Value> items) {
  StepResults results = step(states, items);
  expect(results.states.size() == states.size(), "a step returns every state");
  for (size_t i = 0; i < states.size(); ++i) {
    results.states[i] = like_state(results.states[i], states[i]);
  }
  return results;
}

Value item_at(const Sequence& sequence, int64_t position) {
  const int axis = checked_axis(sequence.time_axis, sequence.values.rank());
  return squeeze(slice_axis(sequence.values, axis, position, 1), {axis});
}

StepResults unrolled(const Recurrence& recurrence, int64_t length, const Step& step) {
  StepResults all{.states = recurrence.initial_states};
  std::vector<std::vector<Value>> parts;
  for (int64_t i = 0; i < length; ++i) {
    std::vector<Value> items;
    for (const Sequence& sequence : recurrence.sequences) {
      items.push_back(item_at(sequence, recurrence.reverse ? length - 1 - i : i));
    }
    const StepResults results = checked_step(step, all.states, items);
    all.states = results.states;
    parts.resize(results.outputs.size());
    for (size_t k = 0; k < parts.size(); ++k) {
      parts[k].push_back(unsqueeze(results.outputs[k], {recurrence.output_time_axis}));
    }
  }
  for (std::vector<Value>& part : parts) {
    if (recurrence.reverse) std::reverse(part.begin(), part.end());
    all.outputs.push_back(concat(part, recurrence.output_time_axis));
  }
  return all;
}

}  // namespace

StepResults recur(const Recurrence& recurrence, const Step& step) {
  constexpr int64_t kLongestUnrolled = 512;
  const Dim length = common_length(recurrence.sequences);
  if (!length.is_constant() || length.value() > kLongestUnrolled) {
    refuse(text("the number of steps must be fixed, and at most {}", kLongestUnrolled), kPinShapes);
  }
  return unrolled(recurrence, length.value(), step);
}

}  // namespace cuboid::importer
