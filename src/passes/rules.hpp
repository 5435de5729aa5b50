#pragma once

#include "passes/rewriter.hpp"

// The rules of pipeline.cpp. One that remembers something during a sweep is made anew for each.
namespace cuboid::passes {

// element_types.cpp
Rule widen_halves();

// quantisation.cpp
Rule keep_integer_convolutions(std::optional<int64_t> fewest_channels);

// constants.cpp
Rule fold_constants();
Rule share_repeats();

// movement.cpp
Replacement simplify_movement(Rewriter& edit, const Node& node);
Replacement broadcast_in_maps(Rewriter& edit, const Node& node);
Replacement reshape_unit_transposes(Rewriter& edit, const Node& node);
Replacement move_maps_before_reshapes(Rewriter& edit, const Node& node);

// sink_transposes.cpp
Rule sink_transposes();

// convolutions.cpp
Replacement matmul_to_conv(Rewriter& edit, const Node& node);
Replacement permute_weights_after_flatten(Rewriter& edit, const Node& node);
Rule fold_scales_into_weights();

// windows.cpp
Replacement fold_pads(Rewriter& edit, const Node& node);
Replacement whole_pool_to_reduce(Rewriter& edit, const Node& node);

// norms.cpp
Replacement recognise_group_norms(Rewriter& edit, const Node& node);
Replacement compose_norm_affines(Rewriter& edit, const Node& node);
Replacement split_affine_norms(Rewriter& edit, const Node& node);

// row_norms.cpp
Replacement recognise_row_norms(Rewriter& edit, const Node& node);

// attention.cpp
Replacement recognise_attention(Rewriter& edit, const Node& node);

// rotary.cpp
Replacement recognise_rotations(Rewriter& edit, const Node& node);

// projections.cpp
Rule join_projections();

// row_moves.cpp
Rule gather_moved_rows();

// spelled_norms.cpp
Replacement recognise_spelled_norms(Rewriter& edit, const Node& node);

// scans.cpp
// Moves constant invariants into the body, and drops the ports that no reader depends on.
Replacement simplify_scans(Rewriter& edit, const Node& node);
Replacement hoist_projections(Rewriter& edit, const Node& node);
using Optimiser = std::function<Graph(const Graph&)>;
Rule optimise_bodies(Optimiser optimise);
// With float32 for each half input and output, and the casts inside the body.
Scan without_half_ports(Scan op, const Origin& origin);

// maps.cpp
Replacement simplify_maps(Rewriter& edit, const Node& node);
Replacement fuse_maps(Rewriter& edit, const Node& node);
// With `requantises`, that of an integer convolution may read and give 8-bit integers.
Rule fuse_epilogues(bool requantises);
bool can_take_epilogue(const Graph& graph, ValueId value);

}  // namespace cuboid::passes
