#pragma once

#include <vector>

#include "cuda/build/tactics/tactic.hpp"
#include "ir/graph.hpp"

namespace cuboid::cuda {

struct LoweredLayer {
  PlanLayer description;
  Tactics tactics;
  std::vector<View> results;  // what every tactic must write alike
};

// The layers of an optimised graph, in order. A pure function of the graph and the setting.
std::vector<LoweredLayer> lower(const Graph& graph, Precision precision, const Setting& setting);

}  // namespace cuboid::cuda
