#pragma once

#include <cstdint>

namespace cuboid::cpu::simd {

// Memory that a kernel fetches while its arithmetic is busy, so that the next step need not wait.
struct Lookahead {
  const void* next = nullptr;
  int64_t bytes = 0;
};

}  // namespace cuboid::cpu::simd
