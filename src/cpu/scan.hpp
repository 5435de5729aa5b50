#pragma once

#include "cpu/program.hpp"
#include "cpu/tactics.hpp"

namespace cuboid::cpu {

// Binds the body once, and runs it for each step in the layer's scratch memory.
Choice make_scan(const Model& model, const Problem& problem);

}  // namespace cuboid::cpu
