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
  // The same for any Map, if a convolution of 16 bits, or of TF32, could load that operand.
  std::optional<size_t> varying_operand(const Node& map, bool is_tf32) const;
  void take_prologue(ConvProblem& problem, const Node& map, size_t varying) const;
  // Whether all that read `map` are integer convolutions, which read its levels instead.
  bool is_bypassed(const Node& map) const;

  // A layer that has been added, with what it takes to add it again for another problem.
  struct Convolution {
    ConvProblem problem;
    std::function<Tactics(const ConvProblem&)> tactics_for;
    std::vector<View> results;  // but for the statistics
    bool is_whole = true;       // its only such result is the problem's output
  };
  Convolution plainly(const ConvProblem& problem, std::vector<View> results) const;
  void add_conv_layer(const Convolution& layer);
  std::map<const Node*, Convolution> convolutions_;

 private:
  // Whether a Map gives levels that one integer convolution alone reads.
  bool quantises_for_one_layer(const Node& map) const;
  void take_input(ConvProblem& problem);
  void take_window(ConvProblem& problem, const Node& concat);
  const Node* row_norm_after(const ConvProblem& problem) const;
  Convolution with_row_norm(const ConvProblem& problem, const Node& norm);
  Convolution with_neighbours(ConvProblem problem);
  void take_siblings(ConvProblem& problem);
};

}  // namespace cuboid::cuda
