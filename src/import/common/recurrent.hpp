#pragma once

#include <functional>
#include <span>
#include <vector>

#include "import/common/builder.hpp"

namespace cuboid::importer {

struct Sequence {
  Value values;
  int time_axis = 0;
};

struct Recurrence {
  std::vector<Value> initial_states;
  std::vector<Sequence> sequences;  // at least one, all of one length, which is at least 1
  int output_time_axis = 0;         // where the stacked outputs get their time axis
  // Goes from the last item to the first. An output still lies at the position of its item.
  bool reverse = false;
};

struct StepResults {
  std::vector<Value> states;  // each of its initial state's type and shape
  std::vector<Value> outputs;
};

// One step, from the states and an item of each sequence, which has no time axis. It may use any
// value made before the recurrence, such as weights. It is called once or once per step, and what
// it makes may leave it only as its results.
using Step =
    std::function<StepResults(std::span<const Value> states, std::span<const Value> items)>;

// The last states, and each output stacked over all steps. A short recurrence of fixed length is
// unrolled. Whatever needs no state, such as the inputs' projection, is faster done beforehand for
// all steps at once. Outputs that nothing reads cost nothing.
StepResults recur(const Recurrence& recurrence, const Step& step);

}  // namespace cuboid::importer
