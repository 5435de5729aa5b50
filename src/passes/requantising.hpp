#pragma once

#include "passes/rewriter.hpp"

namespace cuboid::passes {

// optimise(), for a GPU that multiplies integers in layers of `fewest_channels` or more. Every
// epilogue may then read and give 8-bit levels, and pools, pads and Concats move them as such.
Graph optimise_with_levels(const Graph& graph, int64_t fewest_channels);

Replacement fuse_epilogues_of_levels(Rewriter& edit, const Node& node);  // in maps.cpp

}  // namespace cuboid::passes
