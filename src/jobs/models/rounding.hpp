#pragma once

#include "ir/graph.hpp"

namespace cuboid {

// A graph that, on the CPU, rounds where a GPU would by the numerics of `graph`: the operands of
// products, and the values that it stores in 16 bits. A Scan's body is left in FP32.
Graph with_gpu_rounding(const Graph& graph);

}  // namespace cuboid
