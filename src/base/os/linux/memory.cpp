#include "base/os/memory.hpp"

#include <linux/memfd.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "base/os/linux/memory_file.hpp"

namespace cuboid::os {
namespace {

constexpr size_t kHugePageBytes = size_t{2} << 20;

void* map_anonymous(size_t bytes, int sharing) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes, size_t alignment_bytes) {
  // Huge pages spare large activations most of their page faults and TLB misses.
  const bool huge = bytes >= 4 * kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePageBytes : alignment_bytes, bytes) != 0) return nullptr;
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [](std::byte* block) { std::free(block); }};
}

std::shared_ptr<void> allocate_shared(size_t bytes) {
  void* start = map_anonymous(bytes, MAP_SHARED);
  if (start == nullptr) return nullptr;
  return {start, [bytes](void* memory) { munmap(memory, bytes); }};
}

bool has_room_for(size_t bytes) {
  void* trial = map_anonymous(bytes, MAP_PRIVATE);
  if (trial != nullptr) munmap(trial, bytes);
  return trial != nullptr;
}

void return_free_memory() { malloc_trim(0); }

void limit_growth(int64_t bytes) {
  int64_t pages = 0;
  rlimit limit{};
  if (!(std::ifstream("/proc/self/statm") >> pages) || getrlimit(RLIMIT_AS, &limit) != 0) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur, (pages * getpagesize()) + bytes);
  setrlimit(RLIMIT_AS, &limit);
}

int64_t peak_memory_bytes() noexcept {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

int memory_file_holding(std::span<const char> content) {
  // glibc has memfd_create() only from 2.27.
  const auto file = static_cast<int>(syscall(__NR_memfd_create, "cuboid", MFD_CLOEXEC));
  if (file < 0 || pwrite(file, content.data(), content.size(), 0) == std::ssize(content))
    return file;
  const int cause = errno;
  close(file);
  errno = cause;
  return -1;
}

}  // namespace cuboid::os
