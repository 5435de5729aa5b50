#pragma once

#include <map>
#include <span>
#include <vector>

#include "ir/graph.hpp"

// What makers and readers of a Scan share.
namespace cuboid {

// Where each kind of value starts, among the inputs of a Scan and of its body alike.
inline int first_sequence(const Scan& op) { return op.states; }
inline int first_invariant(const Scan& op) {
  return op.states + static_cast<int>(op.sequence_axes.size());
}

Dim step_count(const Graph& graph, const Node& scan);

// A body's ports are known by position; these name them for the text form.
ValueId add_body_input(Graph& body, TensorType type);
void add_body_output(Graph& body, ValueId value);

// Adds the nodes of `source` to `target`, with `inputs` for its inputs, and returns its outputs.
// `replaced` gives values of `target` for the only results of some nodes, which are left out.
std::vector<ValueId> add_nodes_of(const Graph& source, Graph& target,
                                  std::span<const ValueId> inputs,
                                  const std::map<ValueId, ValueId>& replaced = {});

}  // namespace cuboid
