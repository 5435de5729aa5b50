#pragma once

#include "ir/graph.hpp"

namespace cuboid::passes {

// Finds the states that are the last frames of themselves joined to new ones. Each gets the layout
// of its convolution. Where its frames then lie one after another, the join itself becomes its
// output, so that a context can make it in place. Only the states' types change in the signature.
Graph with_histories_in_place(const Graph& graph);

}  // namespace cuboid::passes
