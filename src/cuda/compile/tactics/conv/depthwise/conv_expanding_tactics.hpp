#pragma once

#include "cuda/compile/tactics/conv/conv_problem.hpp"

namespace cuboid::cuda {

// For one kernel that computes a pointwise convolution and the depthwise one that alone reads it.
// There may be none.
Tactics expanding_tactics(const Setting& setting, const ConvProblem& pointwise,
                          const ConvProblem& depthwise);

}  // namespace cuboid::cuda
