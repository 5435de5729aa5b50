#pragma once

#include "cuda/compile/tactics/conv/conv_families.hpp"

// Winograd's F(2,3) along one axis: a pair of outputs takes four products in place of six. A pass
// makes the four points of the input, and each is convolved along the other axes. With m0 to m3 for
// those sums, the outputs are m0 + m1 + m2 and m0 - m1 + m3.
namespace cuboid::cuda {

// For Hopper, wgmma keeps the sums in registers. Elsewhere the points are groups of a convolution,
// and another pass adds their sums.
Offer offer_winograd(const Setting& setting, const ConvProblem& problem);

// Defines what pairs.cuh needs.
void define_pairs(KernelSource& source, const ConvProblem& problem);

}  // namespace cuboid::cuda
