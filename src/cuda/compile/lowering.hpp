#pragma once

#include <vector>

#include "cuda/compile/tactics/tactic.hpp"
#include "ir/graph.hpp"

namespace cuboid::cuda {

// A rewrite gives other layers for the work of some. Both sets are lowered, and one is dropped.
struct Condition {
  int rewrite = 0;  // they count from 0
  bool is_taken = false;
};

struct LoweredLayer {
  PlanLayer description;
  Tactics tactics;
  std::vector<View> results;          // what every tactic must write alike
  std::vector<Dim> opened_repeats;    // the steps of those that start with it, outermost first
  int closed_repeats = 0;             // how many end with it
  std::vector<Condition> conditions;  // it runs if all hold
};

// Where one step of a Scan finds its inputs and leaves its outputs.
struct BodyPorts {
  std::vector<View> inputs;
  std::vector<View> outputs;
  Origin origin;
  int step_symbol = 0;  // for a Scan inside this body
};

// The layers of an optimised graph that has its numerics, in order. A pure function.
std::vector<LoweredLayer> lower(const Graph& graph, const Setting& setting);
std::vector<LoweredLayer> lower_body(const Graph& body, const Setting& setting,
                                     const BodyPorts& ports);

}  // namespace cuboid::cuda
