#pragma once

#include <vector>

#include "cuda/compile/jit/kernel_library.hpp"
#include "cuda/compile/lowering.hpp"

namespace cuboid::cuda {

// Compiles one chosen tactic of each layer, and puts them together as a plan with only the buffers,
// weights and code that they use.
Plan assemble(const std::vector<LoweredLayer>& layers, const std::vector<const Tactic*>& chosen,
              const Setting& setting, KernelLibrary& library, const Reporter& reporter);

}  // namespace cuboid::cuda
