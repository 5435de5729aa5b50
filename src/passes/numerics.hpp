#pragma once

#include "ir/graph.hpp"

namespace cuboid::passes {

// The last pass for a GPU: gives each node of an optimised graph its Numerics, in bodies too. A
// node's own precision overrides `engine`. Nodes and values keep their numbers.
//
// Under a 16-bit precision, the results of convolutions and matmuls are stored in 16 bits, and so
// is what flows on from them or only into them. Coordinates, statistics and what is only summed
// stay in float32. An integer convolution multiplies in the type of its levels, at any precision.
Graph assign_numerics(const Graph& graph, Precision engine);

}  // namespace cuboid::passes
