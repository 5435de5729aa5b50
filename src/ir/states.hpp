#pragma once

#include <map>
#include <string>
#include <string_view>

#include "ir/graph.hpp"

// Turning a graph's inputs and outputs into states, and back.
namespace cuboid {

using StatePairs =
    std::map<std::string, std::string>;  // inputs, each with the output that feeds it

// Adds "a=b,c=d". Fails with the form that it expects.
void add_state_pairs(StatePairs& pairs, std::string_view list);

// Fails, saying why, if a pair cannot be a state. States that the graph has already stay. A
// caller no longer gets the pairs' outputs, unless `shown` names them or there is no other.
Graph with_states(const Graph& graph, const StatePairs& pairs,
                  const std::vector<std::string>& shown);
// What an importer must give for that, if `outputs` choose among the model's.
std::vector<std::string> with_state_outputs(std::vector<std::string> outputs,
                                            const StatePairs& pairs);
// Each state as a plain input and output.
Graph with_plain_states(const Graph& graph);
// What the first run after a reset computes.
Graph with_states_at_rest(const Graph& graph);

// Whether `dim` is computed from that symbol.
bool mentions(const Dim& dim, int symbol);

// With the symbols, requirements, axes of time and counts of `signature`, and no node.
Graph empty_graph_like(const Signature& signature);

}  // namespace cuboid
