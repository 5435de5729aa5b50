#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/graph.hpp"

// The naive evaluator: the tests' oracle and the constant folder. It sums in double, keeps integers
// exact, and rounds to each node's type.
namespace cuboid::reference {

// One node of `graph`, with its epilogue. `operands` are the values of node.reads().
std::vector<Tensor> evaluate_node(const Graph& graph, const Node& node,
                                  std::span<const Tensor> operands,
                                  std::span<const int64_t> symbols = {});

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs);
// For inputs that are known to suit the graph at these symbols.
std::vector<Tensor> evaluate_bound(const Graph& graph, std::span<const Tensor> inputs,
                                   std::span<const int64_t> symbols);

}  // namespace cuboid::reference
