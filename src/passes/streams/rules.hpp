#pragma once

#include <optional>
#include <vector>

#include "passes/streams/flows.hpp"

namespace cuboid::passes::streams {

// What has become of one value of the source graph. It has at most one of the three.
struct Fate {
  std::optional<ValueId> fixed;  // it owes nothing to the frames
  std::optional<Flow> flow;
  std::string obstacle;  // the first node on the way to it that needs the whole clip, and why
};

// Thrown for an input that has met an obstacle already.
struct Inherited : std::runtime_error {
  using runtime_error::runtime_error;
};

// One node of the source graph, which has a flow among its inputs.
struct Site {
  const Graph& source;
  const Node& node;
  const std::vector<Fate>& fates;
  Flows& flows;

  const Fate& fate(size_t input) const { return fates[node.inputs[input]]; }
  const Shape& result_shape() const { return source.shape(node.outputs[0]); }
  Flow flow(size_t input = 0) const;
  ValueId fixed(size_t input) const;
  // These inputs, which have one rank, at one delay. The flow is what they then share.
  struct Aligned {
    Flow flow;
    std::vector<ValueId> values;
  };
  Aligned aligned(size_t first, size_t end) const;
};

// The flows of the node's outputs. Only a Scan has outputs that get none.
using Results = std::vector<std::optional<Flow>>;

// time_rules.cpp: empty unless the node works along time.
Results along_time(const Site& site);
// frame_rules.cpp
Results frame_by_frame(const Site& site);

// edges.cpp: for a graph as it is imported, before any Transpose has moved.
Graph with_edges_as_pads(const Graph& graph);

// The one number that a value holds everywhere, if it is known to.
std::optional<double> uniform_value(const Graph& graph, ValueId value);

}  // namespace cuboid::passes::streams
