#pragma once

#include <vector>

#include "cuda/compile/lowering.hpp"

namespace cuboid::cuda {

struct ScanProblem {
  const Node& node;
  Dim steps;
  std::vector<View> inputs;
  std::vector<View> stacks;  // where the stacked outputs are to be written
  int step_symbol = 0;
};

struct LoweredScan {
  std::vector<LoweredLayer> layers;
  std::vector<View> results;  // one for each of the node's outputs
};

// Lowers the body once, as layers that repeat. An item is a view whose offset depends on the step,
// and a state goes back and forth between the two halves of a buffer, so few steps copy anything.
LoweredScan lower_scan(const ScanProblem& problem, const Setting& setting);

}  // namespace cuboid::cuda
