#pragma once

#include <cstdint>

namespace cuboid::cuda {

// All that the choice of tactics may know of a GPU.
struct DeviceSpec {
  int capability = 0;  // 90 for sm_90
  int64_t multiprocessors = 0;
  int64_t shared_bytes = 0;  // of a multiprocessor

  // The driver keeps 1 KiB for each block.
  int64_t shared_bytes_per_block(int64_t blocks) const { return (shared_bytes / blocks) - 1024; }
  bool is_hopper() const { return capability == 90; }
  bool starts_kernels_early() const { return capability >= 90; }  // programmatic dependent launch
};

// A typical GPU of a generation.
DeviceSpec typical_device(int capability);

}  // namespace cuboid::cuda
