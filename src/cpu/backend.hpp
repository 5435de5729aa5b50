#pragma once

#include <memory>

#include "ir/graph.hpp"
#include "runtime/backend.hpp"

namespace cuboid::cpu {

std::shared_ptr<Device> open_device();

// Whether this processor has a dot product of bfloat16 numbers that our kernels use.
bool multiplies_bf16();

// Lowers an optimised graph. `threads` 0 means as many as the process may use.
std::unique_ptr<Program> create_program(Graph graph, int threads, bool tunes = false,
                                        bool allows_bf16 = false);

}  // namespace cuboid::cpu
