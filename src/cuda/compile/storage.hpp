#pragma once

#include <optional>
#include <vector>

#include "cuda/compile/codegen/workspace.hpp"
#include "fusion/candidates.hpp"
#include "runtime/states.hpp"

namespace cuboid::cuda {

std::vector<StateSize> state_sizes(const Graph& graph);

// Decides where each value is written: straight into the Concat or graph output that it ends in.
class Storage {
 public:
  // A body's outputs go to `body_outputs`, and another graph's to the caller's tensors.
  // With `reads_parts`, the GPU has a kernel that takes its channels from several tensors.
  Storage(const Graph& graph, const fusion::Candidates& candidates, Workspace& workspace,
          const std::vector<View>& body_outputs, bool reads_parts);

  // Where the producer of `value` is to write it. The same on every call.
  const View& destination(ValueId value);
  const View& graph_output(size_t index) const { return outputs_[index]; }
  // The part of a Concat's destination that holds its input `index`.
  View concat_piece(const Node& concat, size_t index);
  // Whether its first part is a state that lies in its place already.
  bool extends_history(const Node& concat) const;
  // Whether a Concat joins parts that one convolution reads, and could read where they lie.
  bool is_window(const Node& node) const;
  // Whether a Map only casts 16-bit floats to the type that they have in memory already.
  bool only_copies(const Node& node) const;
  // The caller's tensor that `value` ends in, or the part of one; or null.
  const View* output_place(ValueId value) const;
  // A Slice of the last rows of `value` that has such a place.
  std::optional<ValueId> kept_tail(ValueId value) const;

 private:
  bool is_side_by_side(const Node& concat) const;
  bool suits_readers(const View& place, ValueId value) const;
  void place_output(ValueId value, const View& place);
  void place_parts(const Node& concat);
  void find_channels();
  void place_backwards(const Node& node);

  const Graph& graph_;
  const fusion::Candidates& candidates_;
  Workspace& workspace_;
  bool reads_parts_;
  std::vector<bool> has_channels_;  // its last axis is the channels of a window op
  std::vector<std::optional<View>> destinations_;
  std::vector<View> outputs_;
};

}  // namespace cuboid::cuda
