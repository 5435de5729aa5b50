#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "ir/graph.hpp"

namespace cuboid::passes {

struct PipelineOptions {
  std::function<void(std::string_view pass, const Graph&)> after_pass;
  std::optional<int64_t> rewrite_limit;  // stops the optional rewrites early, to bisect a fault
  // For a GPU: a Q/DQ convolution with at least so many channels and filters keeps its integers, in
  // the form of ir/quantised.hpp.
  std::optional<int64_t> fewest_integer_channels;
};

// Rewrites an imported graph into the form that back ends lower. The signature stays the same.
// In the result:
// - no node is dead, and none but a Scan has only constant inputs unless folding would blow up its
//   size;
// - no op but Attention and RowNorm has a decomposition (any other Norm is NormCoefficients and a
//   Map);
// - float16 and bfloat16 remain only as Map operands and results, at the graph's edges;
// - a float32 MatMul by a constant matrix is a pointwise Conv;
// - only ops whose role allows it have epilogues, and only in float32, but for the
//   8-bit integers around an integer convolution;
// - all this holds in the body of a Scan too, whose inputs and outputs are no halves.
Graph optimise(const Graph& graph, const PipelineOptions& options = {});

using OpFilter = std::function<bool(const Op&)>;

// Only the rewrites that leave the ops of an imported graph, for writing it in another format.
// There are no epilogues, and halves remain only at the edges. Ops that `keeps` turns down are
// decomposed.
Graph tidy(const Graph& graph, const OpFilter& keeps);

}  // namespace cuboid::passes
