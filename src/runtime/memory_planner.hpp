#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace cuboid {

struct BufferLife {
  int64_t bytes = 0;
  int first_step = 0;
  int last_step = 0;  // inclusive
};

struct MemoryLayout {
  std::vector<int64_t> offsets_bytes;
  int64_t total_bytes = 0;
};

// Places buffers in one arena, so that two overlap only if their lives do not.
MemoryLayout plan_memory(std::span<const BufferLife> buffers, int64_t alignment_bytes);

}  // namespace cuboid
