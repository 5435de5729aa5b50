#pragma once

#include "cpu/kernel.hpp"

// The build links either tactics.cpp or absent.cpp.
namespace cuboid::cpu::onednn {

Offer make_convolution(const Problem& problem);
Offer make_matmul(const Problem& problem);

}  // namespace cuboid::cpu::onednn
