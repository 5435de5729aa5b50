#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/dtype.hpp"

namespace cuboid::cuda {

// A GPU under load. Estimates only have to rank tactics.
struct Rates {
  double cycles_per_us = 0;
  double bytes_per_us = 0;  // of its memory
  double launch_us = 0;
  // Of one multiprocessor:
  double l2_bytes_per_cycle = 0;
  double fp32_flops_per_cycle = 0;
  double tensor_flops_per_cycle = 0;  // at their peak, on 16 bits
  double mma_cycles = 0;              // of an mma.sync of 16 rows, 8 columns and 32 bytes of depth
};

struct Features {
  bool async_copies = false;           // cp.async
  bool wgmma = false;                  // and the copy engine, TMA
  bool early_starts = false;           // programmatic dependent launch
  bool may_lack_tensor_cores = false;  // as a GTX 16xx does, which still runs mma.sync
};

// All that the choice of tactics may know of a GPU.
struct DeviceSpec {
  int capability = 0;  // 90 for sm_90
  int64_t multiprocessors = 0;
  int64_t shared_bytes = 0;  // of a multiprocessor
  Rates rates;
  std::vector<DType> mma_operands;  // float32 is multiplied as TF32
  Features features;

  // The driver keeps 1 KiB for each block.
  int64_t shared_bytes_per_block(int64_t blocks) const { return (shared_bytes / blocks) - 1024; }
  bool has_mma(DType operands) const { return std::ranges::count(mma_operands, operands) > 0; }
};

// A typical GPU of a generation. One that is not known takes after the last before it.
DeviceSpec typical_device(int capability);

}  // namespace cuboid::cuda
