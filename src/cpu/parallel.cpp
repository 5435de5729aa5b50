#include "cpu/parallel.hpp"

#include <omp.h>

#include "base/checked.hpp"
#include "cpu/team.hpp"

namespace cuboid::cpu {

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
  start_team(threads);
  // Always the whole team: libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel for num_threads(threads) schedule(dynamic, share)
  for (int64_t index = 0; index < chunks; ++index) run(index, omp_get_thread_num());
}

ThreadScope::ThreadScope(int threads) : previous_(omp_get_max_threads()) {
  start_team(threads);
  omp_set_num_threads(threads);
}

ThreadScope::~ThreadScope() { omp_set_num_threads(previous_); }

}  // namespace cuboid::cpu
