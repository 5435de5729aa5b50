#pragma once

#include <vector>

#include "cuda/compile/jit/kernel_library.hpp"
#include "cuda/compile/lowering.hpp"
#include "cuda/exec/gpu.hpp"

namespace cuboid::cuda {

// Those worth timing, the plainest first. Compiling is what tuning costs, so tactics that the
// estimates rule out are not tried, but for the best of each family: an estimate may be wrong.
std::vector<const Tactic*> contenders(const Tactics& tactics);

// For each layer, its fastest tactic among those whose result agrees with the plainest one's.
// Timings are kept in the cache, and layers that are alike are timed once.
std::vector<const Tactic*> tune(const std::vector<LoweredLayer>& layers, Gpu& gpu,
                                const Setting& setting, KernelLibrary& library,
                                const std::string& cache_folder, const Reporter& reporter);

}  // namespace cuboid::cuda
