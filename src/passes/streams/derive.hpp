#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.hpp"

namespace cuboid::passes {

// The form of an imported graph that takes some inputs a few frames at a time, and keeps what it
// needs of earlier ones in states. `axes` names those inputs and their axes of time; an empty name
// stands for the only input.
//
// With `step` 0, a run takes any multiple of the network's stride, and gives the next frames of
// what the graph would give for one long clip. Fails, naming the node, where that cannot be exact.
//
// Else a run takes `step` frames, and gives the graph's result for the latest clip. Layers that
// neither pad time nor look at all of it work on the new frames alone; the others see a whole clip.
Graph derive_stream(const Graph& graph, const std::map<std::string, int>& axes, int64_t step);

// The symbols of a derived stream's shortest run, with 0 for all but its count of frames. Empty for
// any other signature.
std::vector<int64_t> shortest_push(const Signature& signature);

}  // namespace cuboid::passes
