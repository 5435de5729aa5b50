#pragma once

#include "cuda/compile/layer_list.hpp"
#include "cuda/compile/tactics/conv/conv_problem.hpp"

namespace cuboid::cuda {

// Lowers convolutions and matmuls, with the neighbours that their layers take in.
class ConvLayers : public LayerList {
 public:
  using LayerList::LayerList;

 protected:
  void lower_conv(const Window& window, int64_t groups, bool is_transposed);
  void lower_matmul();

  // The one operand of a Map that varies within a sample, if the Map can be the prologue of its
  // only reader.
  std::optional<size_t> prologue_source(const Node& map) const;
  // Whether all that read `map` are integer convolutions, which read its levels instead.
  bool is_bypassed(const Node& map) const;

 private:
  // Whether a Map gives levels that one integer convolution alone reads.
  bool quantises_for_one_layer(const Node& map) const;
  void take_input(ConvProblem& problem);
  void take_window(ConvProblem& problem, const Node& concat);
  const Node* row_norm_after(const ConvProblem& problem) const;
  void add_normed_layer(const ConvProblem& problem, const Node& norm, const Dim& products);
  void take_siblings(ConvProblem& problem);
  void add_conv_layer(const ConvProblem& problem, Tactics tactics, std::vector<View> results,
                      const Dim& products);
};

}  // namespace cuboid::cuda
