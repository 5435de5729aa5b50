#pragma once

#include <memory>
#include <vector>

#include "cuda/exec/gpu.hpp"
#include "cuda/exec/plan_states.hpp"

namespace cuboid::cuda {

// A kernel on the GPU, allowed `shared_bytes` of shared memory.
struct LoadedKernel {
  std::shared_ptr<void> module;
  Handle function = nullptr;
};
LoadedKernel load_kernel(Gpu& gpu, const Bytes& image, int shared_bytes);

std::unique_ptr<Program> create_program(Plan plan, const Signature& signature,
                                        std::shared_ptr<Gpu> gpu,
                                        std::vector<StateSize> states = {});

std::vector<LayerReport> layer_reports(const Plan& plan);

}  // namespace cuboid::cuda
