#pragma once

#include <vector>

#include "base/bytes.hpp"
#include "ir/graph.hpp"

namespace cuboid {

// A graph as an engine file holds it. Running a stored plan never looks inside.
struct StoredGraph {
  Bytes description;
  std::vector<Bytes> weights;  // shared with the graph's constants, not copied
};

// Takes a graph as imported: epilogues and the ops that only passes make cannot be stored.
StoredGraph store_graph(const Graph& graph);

// Adds every node again, so each is checked. `signature` is that of the graph that was stored.
Graph restore_graph(const StoredGraph& stored, const Signature& signature);

}  // namespace cuboid
