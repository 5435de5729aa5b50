#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace cuboid {

// An optimised graph that, on the CPU, rounds where a GPU would in `precision`: the operands of
// products, and the values that `stored` gives a 16-bit type. A Scan's body is left in FP32.
Graph with_gpu_rounding(const Graph& graph, const std::vector<DType>& stored, Precision precision);

// The type in which a GPU keeps each value of an optimised graph.
std::vector<DType> stored_types(const Graph& graph, Precision precision);

}  // namespace cuboid
