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
std::unique_ptr<Kernel> make_expanded_depthwise(const Problem& problem, Expansion expansion);

}  // namespace cuboid::cpu
