#pragma once

#include "cuda/compile/lowering.hpp"

namespace cuboid::cuda {

// The layer of an Attention node, but for the text of its description.
LoweredLayer lower_attention(const Graph& graph, const Node& node, std::vector<View> inputs,
                             const View& target, const Setting& setting);

}  // namespace cuboid::cuda
