#pragma once

#include <optional>
#include <vector>

#include "cuda/compile/codegen/workspace.hpp"
#include "ir/graph.hpp"

namespace cuboid::cuda {

Precision precision_of(const Node& node, Precision engine);

// Decides in what type and where each value is written.
//
// Under a 16-bit precision, the results of convolutions and matmuls are stored in 16 bits, and so
// is what flows on from them or only into them. Coordinates, statistics and what is only summed
// stay in float32. A value is written straight into the Concat or graph output that it ends in.
class Storage {
 public:
  // A body's outputs go to `body_outputs`, and another graph's to the caller's tensors.
  Storage(const Graph& graph, Precision precision, Workspace& workspace,
          const std::vector<View>& body_outputs);

  // Where the producer of `value` is to write it. The same on every call.
  const View& destination(ValueId value);
  const View& graph_output(size_t index) const { return outputs_[index]; }
  // The part of a Concat's destination that holds its input `index`.
  View concat_piece(const Node& concat, size_t index);

  const std::vector<NodeId>& readers(ValueId value) const { return readers_[value]; }
  const std::vector<DType>& types() const { return types_; }  // of each value
  bool has_one_use(ValueId value) const { return uses_[value] == 1; }

 private:
  void choose_types(Precision precision);
  void place_backwards(const Node& node);

  const Graph& graph_;
  Workspace& workspace_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<int> uses_;  // by nodes, and as graph outputs
  std::vector<DType> types_;
  std::vector<bool> has_channels_;  // its last axis is the channels of a window op
  std::vector<std::optional<View>> destinations_;
  std::vector<View> outputs_;
};

}  // namespace cuboid::cuda
