#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cuboid::cpu {

// What the control groups of a process allow it: the tightest of its own and its ancestors'.
struct GroupLimits {
  std::optional<double> processors;
  std::optional<double> memory_bytes;
};

// `root` is put before /proc and /sys.
GroupLimits read_group_limits(const std::string& root = "");

std::string processor_name();

// The smallest of the affinity mask, OMP_NUM_THREADS and the control groups' quota.
int default_thread_count();

// What the process could still take without swapping or passing its control groups' limit.
int64_t available_memory_bytes();

// Fails with kOutOfMemory when `bytes` exceed all that the process could ever have. Linux would
// grant many such requests, and kill the process when it touched the pages.
void require_memory(double bytes, std::string_view purpose);

}  // namespace cuboid::cpu
