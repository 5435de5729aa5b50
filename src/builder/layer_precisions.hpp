#pragma once

#include <vector>

#include "builder/options.hpp"
#include "ir/graph.hpp"

namespace cuboid {

// An exact name beats a wildcard, and otherwise a later entry wins. Fails on one that matches no
// node.
Graph with_layer_precisions(const Graph& graph, const std::vector<LayerPrecision>& entries);

}  // namespace cuboid
