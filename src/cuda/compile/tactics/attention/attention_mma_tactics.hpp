#pragma once

#include <vector>

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

struct AttentionProblem {
  const Attention& op;
  std::vector<View> inputs;
  std::vector<const Tensor*> constants;  // for each input, or null
  Arithmetic arithmetic;
  View target;

  Shape scores() const;
};

// Offers tactics, or says why it has none.
Tactics attention_mma_tactics(const Setting& setting, const AttentionProblem& problem);

}  // namespace cuboid::cuda
