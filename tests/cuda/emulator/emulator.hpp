#pragma once

#include <memory>

#include "cuda/compile/jit/compiler.hpp"
#include "cuda/exec/driver.hpp"

// A GPU on the host: the C++ compiler in NVRTC's place, and a driver that runs its output.
namespace cuboid::test {

std::shared_ptr<const cuda::Driver> emulated_driver(int capability = 90);
std::unique_ptr<cuda::Compiler> host_compiler();

// Runs `kernel` for every thread of every block, each thread as a fiber.
void run_grid(void* kernel, const void* arguments, int blocks, int threads, int shared_bytes);

// Memory that ends at a guard page and starts out as NaNs.
std::shared_ptr<void> guarded_memory(size_t bytes, size_t alignment);

}  // namespace cuboid::test
