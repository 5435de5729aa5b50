#pragma once

#include <vector>

#include "cuda/compile/storage.hpp"

// The nodes that can run in one layer with a convolution.
namespace cuboid::cuda {

// `conv` and the later pointwise convolutions that do the same to its input with other constants.
std::vector<const Node*> siblings_of(const Node& conv, const Graph& graph, Storage& storage);

// One constant of each node, its `reads()[index]`, end to end.
Tensor joined_constants(const std::vector<const Node*>& nodes, size_t index, const Graph& graph);

// The only reader of `conv`, if that takes the maxima of 2 x 2 blocks of each plane, and perhaps
// more along the depth.
const Node* plane_pool_after(const Node& conv, const Graph& graph, const Storage& storage);

}  // namespace cuboid::cuda
