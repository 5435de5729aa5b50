#pragma once

#include <vector>

#include "ir/graph.hpp"

// Shape inference, which is also the verifier. Only Graph uses it.
namespace cuboid {

struct Inferred {
  std::vector<TensorType> outputs;
  std::vector<Requirement> requirements;  // those that the bounds cannot decide
};

// For a node whose reads are values of `graph`.
Inferred infer(const Graph& graph, const Node& node);
Inferred infer_scan(const Graph& graph, const Node& node);
Inferred infer_plugin(const Graph& graph, const Node& node);

}  // namespace cuboid
