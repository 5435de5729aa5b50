#pragma once

#include <memory>

#include "ir/graph.hpp"

// The convolutions of ir/quantised.hpp, in integers.
namespace cuboid::cpu {

class Kernel;
struct Problem;

// Whether this processor has a dot product of 8-bit integers. Only then may a graph be optimised
// to keep its integers.
bool multiplies_integers();

// It looks at the weights, so it must come before they are packed.
void mark_integer_convolutions(Graph& graph);
bool is_integer_convolution(const Node& node);

// Whether the kernel could also take the statistics of its result.
bool can_measure_integers(const Problem& problem);
// The problem's first input is the levels. The kernel applies any epilogue.
std::unique_ptr<Kernel> make_integer_convolution(const Problem& problem, int64_t zero_point);

}  // namespace cuboid::cpu
