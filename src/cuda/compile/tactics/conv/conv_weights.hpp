#pragma once

#include <functional>

#include "cuda/compile/tactics/conv/conv_problem.hpp"

namespace cuboid::cuda {

// A vector of channels of one tap of one filter. One that is outside the weights is zeros.
struct WeightUnit {
  int64_t filter = -1;
  int64_t tap = -1;
  int64_t vector = -1;
};

// The constant weights as `count` units in the operand type, in the order that `unit_at` gives.
// `layout` names that order; nothing is packed until a plan needs it. Weights for TF32 are rounded.
View packed_weights(const Setting& setting, const ConvProblem& problem, const std::string& layout,
                    int64_t count, std::function<WeightUnit(int64_t)> unit_at,
                    int64_t lanes = kChannelPadding);

// Kernels sum levels times weights, so the zero point times each filter's total weight is too much.
// This takes it off at the start of the epilogue, while the sums are exact.
void subtract_zero_point(const Setting& setting, ConvProblem& problem);

// The weights, constant or not, as rows of whole vectors in the operand type: one per filter and
// tap. Also defines what the kernels that read them so share: channels(), filters(), rows(),
// segments(), vectors(), the offsets of a segment, kGroups and kRagged. Returns
// the segments and the rows of each.
struct Segments {
  Dim count;
  Dim rows;
};
Segments define_matrices(KernelSource& source, const Setting& setting, const ConvProblem& problem,
                         ConvTacticBuilder& builder, int64_t width, bool segment_per_sample);

}  // namespace cuboid::cuda
