#pragma once

#include "cuda/compile/folded_layers.hpp"

namespace cuboid::cuda {

// Lowers row norms, gathers and linear layers, as one layer where neighbours gain by that.
class RowLayers : public FoldedLayers {
 public:
  using FoldedLayers::FoldedLayers;

 protected:
  void lower_row_norm(const RowNorm& op);
  void lower_gather(const Gather& op);
  // After a convolution has been lowered. Returns whether it joined the layer before.
  bool join_perceptron();

 private:
  const Node* last_conv_ = nullptr;
  size_t layers_to_last_conv_ = 0;
};

}  // namespace cuboid::cuda
