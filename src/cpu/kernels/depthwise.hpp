#pragma once

#include <memory>
#include <optional>

#include "cpu/kernels/expansion.hpp"
#include "cpu/simd/levels.hpp"

namespace cuboid::cpu {

// Whether the kernel takes a Conv with these constant weights, at any shape.
bool suits_staged_depthwise(const Conv& conv, const Extents& weights);

// With `levels`, the problem's first input is those. The kernel applies any epilogue that compiles.
std::unique_ptr<Kernel> make_staged_depthwise(const Problem& problem,
                                              std::optional<simd::Dequantiser> levels);

// Patches overlap, so some of an expansion of so many channels is computed twice.
bool gains_by_expansion(const Problem& problem, int64_t channels);

struct DepthwiseNeighbours {
  std::optional<Expansion> expansion;
  // Of each channel, as a second output. The whole epilogue must then be affine, with no residual.
  bool takes_means = false;
};
std::unique_ptr<Kernel> make_fused_depthwise(const Problem& problem,
                                             DepthwiseNeighbours neighbours);

}  // namespace cuboid::cpu
