#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>

// Where a function takes a `root`, that is put before the paths of the system's files.
namespace cuboid::os {

// What the control groups of a process allow it: the tightest of its own and its ancestors'.
struct GroupLimits {
  std::optional<double> processors;
  std::optional<double> memory_bytes;
};

GroupLimits read_group_limits(const std::string& root = "");

std::string processor_name();
int usable_cores();  // by the affinity mask
bool has_arm_dot_product();

// What the process could still take without swapping or passing its control groups' limit.
int64_t available_memory_bytes();
// All that it could ever have, with swap. Empty if that is unknown.
std::optional<double> most_memory_bytes();

int64_t process_id();
void call_before_fork(void (*function)());
std::tm local_time();

}  // namespace cuboid::os
