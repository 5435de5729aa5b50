#pragma once

#include <vector>

#include "builder/options.hpp"
#include "ir/graph.hpp"

namespace cuboid {

// An exact name beats a wildcard, and otherwise a later entry wins. Fails on one that matches no
// node.
Graph with_layer_precisions(const Graph& graph, const std::vector<LayerPrecision>& entries);

// Gives it to the nodes whose result is of `type`, unless they have a precision already.
Graph with_precision_for_type(const Graph& graph, DType type, Precision precision);

}  // namespace cuboid
