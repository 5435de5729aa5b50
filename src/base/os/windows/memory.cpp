#include "base/os/memory.hpp"

#include <malloc.h>
#include <windows.h>
// It needs the one above.
#include <psapi.h>

namespace cuboid::os {

std::shared_ptr<std::byte> allocate(size_t bytes, size_t alignment_bytes) {
  void* memory = _aligned_malloc(bytes, alignment_bytes);
  if (memory == nullptr) return nullptr;
  return {static_cast<std::byte*>(memory), [](std::byte* block) { _aligned_free(block); }};
}

bool has_room_for(size_t bytes) {
  void* trial = VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (trial != nullptr) VirtualFree(trial, 0, MEM_RELEASE);
  return trial != nullptr;
}

int64_t peak_memory_bytes() noexcept {
  PROCESS_MEMORY_COUNTERS counters = {};
  GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof(counters));
  return static_cast<int64_t>(counters.PeakWorkingSetSize);
}

}  // namespace cuboid::os
