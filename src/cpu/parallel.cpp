#include "cpu/parallel.hpp"

#include <omp.h>

#include <array>
#include <atomic>

#include "base/checked.hpp"
#include "cpu/team.hpp"

namespace cuboid::cpu {
namespace {

constexpr int kMostParts = 32;

struct alignas(64) Cursor {  // a cache line each
  int64_t next;
};

}  // namespace

void run_chunks(int threads, int64_t count, int64_t chunk, ChunkFunction function,
                const void* work) {
  const int64_t chunks = ceil_div(count, chunk);
  const auto run = [=](int64_t index, int thread) {
    function(work, index * chunk, std::min((index + 1) * chunk, count), thread);
  };
  if (threads == 1 || chunks <= 1) {
    for (int64_t index = 0; index < chunks; ++index) run(index, 0);
    return;
  }
  // Small shares, since cores differ in speed: some are efficient ones, or have a busy sibling.
  const int64_t share = ceil_div(chunks, int64_t{32} * threads);
  // A thread starts on the same part of each layer, which it finds in its own cache, and then helps
  // the others.
  const int parts = std::min(threads, kMostParts);
  std::array<Cursor, kMostParts> cursors;
  for (int part = 0; part < parts; ++part) cursors[part].next = chunks * part / parts;
  start_team(threads);
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    for (int turn = 0; turn < parts; ++turn) {
      const int part = ((thread * parts / threads) + turn) % parts;
      const int64_t end = chunks * (part + 1) / parts;
      const std::atomic_ref next(cursors[part].next);
      while (next.load(std::memory_order_relaxed) < end) {
        const int64_t first = next.fetch_add(share, std::memory_order_relaxed);
        for (int64_t index = first; index < std::min(first + share, end); ++index)
          run(index, thread);
      }
    }
  }
}

ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()) {
  start_team(threads);
  omp_set_num_threads(threads);
}

ThreadScope::~ThreadScope() { omp_set_num_threads(previous_); }

}  // namespace cuboid::cpu
