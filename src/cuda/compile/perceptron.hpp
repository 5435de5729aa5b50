#pragma once

#include "cuda/compile/lowering.hpp"

namespace cuboid::cuda {

// Two linear layers. They are an attention without a softmax: the first one's filters are the keys,
// its epilogue is the score, and the second one's weights are the values.
struct Perceptron {
  View x;
  const Node& first;
  std::vector<View> first_operands;
  const Node& second;
  Output output;
};

// Whether `second` is a linear layer that alone could take the result of `first`, another one.
bool is_perceptron(const Graph& graph, const Node& first, const Node& second);

// Ways to run it that never store the hidden layer; perhaps none.
Tactics perceptron_tactics(const Graph& graph, const Perceptron& given, const Setting& setting);

}  // namespace cuboid::cuda
