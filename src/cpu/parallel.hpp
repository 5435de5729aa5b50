#pragma once

#include <algorithm>
#include <cstdint>

namespace cuboid::cpu {

// Fewer elements than this are not worth waking a thread for, and this many fit its L2 cache.
constexpr int64_t kChunkElements = 16384;

// How many units of work make a chunk, when each touches `elements`.
inline int64_t units_per_chunk(int64_t elements) {
  return std::max<int64_t>(1, kChunkElements / std::max<int64_t>(elements, 1));
}

using ChunkFunction = void (*)(const void* work, int64_t begin, int64_t end, int thread);
void run_chunks(int threads, int64_t count, int64_t chunk, ChunkFunction function,
                const void* work);

// Calls work(begin, end, thread) for each chunk of [0, count). Which thread gets which chunk
// varies, so no result may depend on it. `work` must not throw.
template <typename Work>
void parallel_for(int threads, int64_t count, int64_t chunk, const Work& work) {
  const ChunkFunction call = [](const void* erased, int64_t begin, int64_t end, int thread) {
    (*static_cast<const Work*>(erased))(begin, end, thread);
  };
  run_chunks(threads, count, chunk, call, &work);
}

// While it lives, the OpenMP regions that libraries open from this thread have `threads` threads.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ~ThreadScope();
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;

 private:
  int previous_;
};

}  // namespace cuboid::cpu
