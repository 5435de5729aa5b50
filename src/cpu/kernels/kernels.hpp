#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "cpu/kernel.hpp"
#include "cpu/simd/levels.hpp"

// Our own tactics. The table in tactics.cpp says which ops and types each is offered.
namespace cuboid::cpu {

// convolution.cpp
Offer make_depthwise(const Problem& problem);
Offer make_direct_convolution(const Problem& problem);
Offer make_direct_matmul(const Problem& problem);

// depthwise.cpp
Offer make_sliding_depthwise(const Problem& problem);

// sliding.cpp
Offer make_sliding_pool(const Problem& problem);

// pool.cpp
Offer make_pool(const Problem& problem);
Offer make_level_pool(const Problem& problem);

// sampling.cpp
Offer make_resize(const Problem& problem);
Offer make_grid_sample(const Problem& problem);
Offer make_roi_align(const Problem& problem);

// map.cpp
Offer make_map(const Problem& problem);

// level_tables.cpp
Offer make_level_tables(const Problem& problem);

// reduce.cpp
Offer make_reduce(const Problem& problem);
Offer make_norm_coefficients(const Problem& problem);
// Either of those, where the problem's first input is levels.
std::unique_ptr<Kernel> make_level_statistics(const Problem& problem, simd::Dequantiser levels);

// row_norm.cpp
Offer make_row_norm(const Problem& problem);

// softmax.cpp
Offer make_softmax(const Problem& problem);

// indexing.cpp
Offer make_arg_reduce(const Problem& problem);
Offer make_gather(const Problem& problem);

// copy.cpp
Offer make_strided_copy(const Problem& problem);
Offer make_concat(const Problem& problem);
Offer make_pad(const Problem& problem);
// Where the result starts in the input, if it is a run of the input's elements.
std::optional<int64_t> view_offset_bytes(const Problem& problem);

// plugin.cpp: also for empty tensors.
std::unique_ptr<Kernel> make_plugin(const Problem& problem);

// fallback.cpp: the reference evaluator. It takes every problem, on one thread, and allocates.
std::unique_ptr<Kernel> make_fallback(const Problem& problem);

}  // namespace cuboid::cpu
