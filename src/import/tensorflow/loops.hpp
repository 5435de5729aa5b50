#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "import/tensorflow/evaluator.hpp"

namespace cuboid::importer::tensorflow {

// One pass through a loop, in frames of its own.
struct Iteration {
  std::vector<std::vector<Endpoint>> variables;  // where the condition and the body read each
  Endpoint condition;
  std::vector<Endpoint> next;
};

// A While node, or TensorFlow 1's cycle of Enter, Merge, Switch, NextIteration and Exit.
struct Loop {
  std::string name;
  std::vector<Endpoint> initial;
  std::vector<std::pair<Endpoint, size_t>> exits;  // the tensors that are a variable's last value
  std::function<Iteration()> new_iteration;
};

// `at` is an output of a While, or an Exit.
Loop find_loop(Frames& frames, Endpoint at);

// The variables' last values. A loop that counts through lists becomes a recurrence, of any
// length; another is unrolled, for as long as its condition is known.
std::vector<Item> run_loop(Evaluator& evaluator, const Loop& loop,
                           const std::vector<Item>& initial);

}  // namespace cuboid::importer::tensorflow
