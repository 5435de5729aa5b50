#pragma once

#include <functional>
#include <vector>

#include "ir/graph.hpp"

namespace cuboid::fusion {

// A run of a convolution's input channels.
struct Source {
  ValueId value = 0;
  const Node* prologue = nullptr;  // the Map that makes it, if nothing else reads that
};

struct Sources {
  const Node* concat = nullptr;  // of the parts' channels, if nothing else reads that
  std::vector<Source> parts;     // without a Concat, the input alone
};

// The nodes around a convolution that its layer could compute too, by the graph alone. Which of
// them it does is up to each back end, since that depends on the tactic, the sizes and the layout.
class Candidates {
 public:
  explicit Candidates(const Graph& graph);

  const std::vector<NodeId>& readers(ValueId value) const { return readers_[value]; }
  bool has_one_use(ValueId value) const { return uses_[value] == 1; }  // an output counts as one

  Sources sources(const Node& conv) const;
  // Whether a Map is the prologue of a convolution's whole input.
  bool is_prologue(const Node& map) const;
  // The means and the norms' coefficients of its result.
  std::vector<const Node*> statistics(const Node& conv) const;
  // The Pool that alone reads its result; or null.
  const Node* pool(const Node& conv) const;
  // The Transpose that alone reads its result, and puts the channels first; or null.
  const Node* channels_first(const Node& conv) const;
  // It and the later pointwise convolutions that do the same to its input with other constants, of
  // which each is float32 with a part for each filter. Up to `most`, all of which `suits` takes.
  std::vector<const Node*> siblings(const Node& conv, size_t most,
                                    const std::function<bool(const Node&)>& suits) const;

 private:
  const Node* only_reader(ValueId value) const;
  Source source(ValueId value, const Node& conv) const;
  bool can_join(const Node& node) const;

  const Graph& graph_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<int> uses_;
};

}  // namespace cuboid::fusion
