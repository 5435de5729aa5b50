#pragma once

#include <span>

namespace cuboid::os {

// The descriptor of a file that lives in memory, or -1 with errno set.
int memory_file_holding(std::span<const char> content);

}  // namespace cuboid::os
