#pragma once

#include <vector>

#include "cpu/dense/dense.hpp"
#include "ir/graph.hpp"

namespace cuboid::cpu {

// A convolution's tactic, and the nodes around it that its kernel computes too.
struct FusedConvolution {
  std::string tactic;
  Neighbours neighbours;
  std::vector<ValueId> reads;
  std::vector<ValueId> writes;
  std::vector<NodeId> absorbed;
};

// `values` has the operand of each of the graph's values, and `readers` is the graph's.
FusedConvolution fuse_neighbours(const Graph& graph, const Node& node, const Problem& problem,
                                 std::string tactic, const std::vector<Operand>& values,
                                 const std::vector<std::vector<NodeId>>& readers);

}  // namespace cuboid::cpu
