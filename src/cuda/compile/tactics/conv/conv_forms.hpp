#pragma once

#include <optional>

#include "cuda/compile/tactics/conv/conv_problem.hpp"

// Exact rewrites of a convolution with constant weights into one that suits the kernels better.
// Each gives nothing where it does not apply.
namespace cuboid::cuda {

inline bool has_parts_side_by_side(const ConvProblem& problem) {
  return !problem.parts.empty() && problem.parts[0].channels() != problem.x.channels();
}

// Joins narrow groups, with block-diagonal weights, until channels and filters are whole vectors.
std::optional<ConvProblem> with_groups_joined(const ConvProblem& problem);

// The same, into several groups of 16, 32 or 64 channels, of which the last may reach past the
// tensors. Only marching takes that.
std::optional<ConvProblem> with_groups_in_steps(const ConvProblem& problem);

// A transposed convolution as a plain one with a set of filters for each phase of the stride.
std::optional<ConvProblem> with_phases_interleaved(const ConvProblem& problem);

// With its prologue as a launch of its own.
ConvProblem with_prologue_apart(const Setting& setting, const ConvProblem& problem);

// A convolution of few channels over large patches that tile its input, as a linear layer on them.
std::optional<ConvProblem> with_patches_as_rows(const Setting& setting, const ConvProblem& problem);

// A convolution of few channels, with blocks of neighbours moved into the channels: as many as the
// stride, and with `unfolds_rows` all taps along the last axis.
std::optional<ConvProblem> with_space_to_depth(const Setting& setting, const ConvProblem& problem,
                                               bool unfolds_rows);
// Defines what block_of_voxels.cuh needs, for a problem of that form.
void define_blocks(KernelSource& source, const ConvProblem& problem);

}  // namespace cuboid::cuda
