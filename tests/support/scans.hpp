#pragma once

#include <string>
#include <vector>

#include "support/graphs.hpp"

// Graphs with a Scan, which every consumer of graphs is held to.
namespace cuboid::test {

struct ScanExample {
  std::string name;
  Graph graph;
  std::vector<Extents> symbols;  // sizes to run at, with odd and even counts of steps, and one step
};

// x [n, t, 5] -> all outputs, the last output and the last memory. The recurrent weights are an
// invariant.
GraphBuilder lstm_graph(DType type = DType::kF32);

ScanExample lstm_example();
// Runs backwards, on extents that are expressions of the input's.
ScanExample conv_recurrence_example();
// Empty, integer and swapped states, time on the last axis, and outputs that nothing computes.
ScanExample corners_example();
ScanExample nested_example();
std::vector<ScanExample> scan_examples();

}  // namespace cuboid::test
