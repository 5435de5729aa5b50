#pragma once

#include <optional>

#include "cuda/compile/tactics/tactic.hpp"

namespace cuboid::cuda {

// What is wanted of a tensor: its means, or a norm's coefficients.
struct Statistics {
  std::optional<Norm> norm;
  std::vector<View> gamma_and_beta;  // or none
  View y;                            // the means, or the scale
  View shift;
};

// Defines kGroupSize, kEpsilon, kAffine, gamma() and beta().
void define_norm(KernelSource& source, const Statistics& wanted, DType type);

// Whether channel_statistics.cuh applies: per sample and channel, over all that lies between.
bool are_channel_statistics(const View& x, const Statistics& wanted);

Kernels channel_statistics_kernels(const Setting& setting, const View& x, const Statistics& wanted);

// A buffer for a kernel that makes `x` to leave `rows` pairs of sums per sample and channel in.
// Its last axis holds the pairs of all padded channels.
View partial_sums_buffer(const Setting& setting, const View& x, const Dim& rows);
// Defines kKeepsStatistics, kKeepsSquares, kPartialPitch and partial() in such a kernel.
void define_partial_sums(KernelSource& source, const std::optional<View>& partial,
                         const std::optional<Statistics>& wanted);
// Finishes from those sums, which have no pivot: they suit 16-bit tensors, whose own rounding
// hides the variance under a large mean sooner than float32 sums do.
Kernel statistics_from_partial_sums(const Setting& setting, const View& x, const View& partial,
                                    const Statistics& wanted);

}  // namespace cuboid::cuda
