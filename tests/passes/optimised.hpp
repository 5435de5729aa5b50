#pragma once

#include <string>

#include "passes/pipeline.hpp"
#include "support/graphs.hpp"

namespace cuboid::test {

// Optimises, and fails the test unless the result keeps the pipeline's promises and the reference
// gives the same outputs for both graphs.
Graph checked_optimise(const Graph& graph, const Extents& symbols = {}, double tolerance = 2e-5,
                       const passes::PipelineOptions& options = {});

// The result's ops with their attributes, a line each, without inputs and constants.
std::string optimised(const Graph& graph, const Extents& symbols = {}, double tolerance = 2e-5);
// Only their names, with "+" for an epilogue: "Transpose Conv+ Pool".
std::string op_names(const Graph& graph);
std::string optimised_ops(const Graph& graph, const Extents& symbols = {});

// A convolution with a bias on channels-first x, as the ONNX importer writes it.
ValueId torch_conv(GraphBuilder& graph, ValueId x, int64_t filters, int64_t size, int64_t pad = 0);
// op(x, a constant that varies along `axis`)
ValueId per_channel(GraphBuilder& graph, ScalarOp op, ValueId x, int axis);

}  // namespace cuboid::test
