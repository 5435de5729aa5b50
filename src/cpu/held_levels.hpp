#pragma once

#include <optional>

#include "cpu/simd/levels.hpp"
#include "ir/graph.hpp"

// A tensor that a quantised model rounds to 8 bits need not lie in memory as floats.
namespace cuboid::cpu {

// Takes a graph whose integer convolutions are marked. Gives the same graph, in which such a tensor
// is stored as levels if all its readers can take those. What follows a layer's first levels, and
// reads nothing else, is a Map of its own, for a table to compute.
Graph with_levels_held(const Graph& graph);

// For a node whose kernel dequantises its first input as it reads, in place of the Map before it.
struct HeldLevels {
  ValueId value = 0;
  simd::Dequantiser dequantiser;
};
std::optional<HeldLevels> held_levels(const Graph& graph, const Node& node);

bool is_staged_depthwise(const Graph& graph, const Node& node);

}  // namespace cuboid::cpu
