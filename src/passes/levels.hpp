#pragma once

#include "ir/graph.hpp"

namespace cuboid::passes {

// Before optimise(), for a back end that pools, pads and copies 8-bit levels as such: moves each
// Quantize of an imported graph ahead of those ops, so that no floats lie between its layers.
Graph with_early_quantising(const Graph& graph);

}  // namespace cuboid::passes
