#pragma once

#include <vector>

#include "cpu/dense/dense.hpp"
#include "cpu/kernels/depthwise.hpp"
#include "fusion/candidates.hpp"
#include "ir/quantised.hpp"

namespace cuboid::cpu {

// A convolution's tactic, and the nodes around it that its kernel computes too.
struct FusedConvolution {
  std::string tactic;
  Neighbours neighbours;
  std::vector<ValueId> reads;
  std::vector<ValueId> writes;
  std::vector<const Node*> absorbed;
  std::optional<DepthwiseNeighbours> depthwise;
  std::optional<Levels> levels;  // that it reads in place of its input, to multiply integers
};

// `values` has the operand of each of the graph's values.
FusedConvolution fuse_neighbours(const Graph& graph, const Node& node, const Problem& problem,
                                 std::string tactic, const std::vector<Operand>& values,
                                 const fusion::Candidates& candidates);
// Lets a depthwise convolution of floats also take the means that a squeeze-excite gate starts
// with.
void take_means(const Graph& graph, const Node& node, const Problem& problem,
                const fusion::Candidates& candidates, FusedConvolution& fused);
// Like fuse_neighbours(), for an integer convolution.
FusedConvolution fuse_levels(const Graph& graph, const Node& node, const Problem& problem,
                             const fusion::Candidates& candidates);
// Empty unless a Resize's kernel can take the statistics of a norm after it.
std::optional<FusedConvolution> fuse_resize(const Graph& graph, const Node& node,
                                            const Problem& problem,
                                            const fusion::Candidates& candidates);

}  // namespace cuboid::cpu
