#pragma once

#include <string_view>

#include "base/os/machine.hpp"

namespace cuboid::cpu {

using os::available_memory_bytes;
using os::processor_name;

// The smallest of the affinity mask, OMP_NUM_THREADS and the control groups' quota.
int default_thread_count();

// Fails with kOutOfMemory when `bytes` exceed all that the process could ever have. Linux would
// grant many such requests, and kill the process when it touched the pages.
void require_memory(double bytes, std::string_view purpose);

}  // namespace cuboid::cpu
