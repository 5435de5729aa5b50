#pragma once

#include <memory>

#include "cpu/attention/addressing.hpp"
#include "cpu/kernel.hpp"

namespace cuboid::cpu {

// Its first three reads, and its output, are the values that the addressing lies within.
std::unique_ptr<Kernel> make_attention(const Problem& problem, const Addressing& addressing);

}  // namespace cuboid::cpu
