#include "cpu/team.hpp"

#include <omp.h>

#include <mutex>
#include <thread>
#include <vector>

#include "base/os/libraries.hpp"
#include "base/os/machine.hpp"

namespace cuboid::cpu {
namespace {

// libgomp keeps a team for each thread that has opened a parallel region.
int& team_size() {
  thread_local int size = 1;
  return size;
}

// A child process has none of the team's threads, and would wait for them for ever. The team may
// also be PyTorch's, so this holds from the moment that the library is loaded.
void end_team_before_fork() {
  // Looked up by name, since PyTorch may have loaded a libgomp from before OpenMP 5.
  const auto pause =
      reinterpret_cast<decltype(&omp_pause_resource)>(os::find_loaded("omp_pause_resource"));
  if (pause != nullptr && pause(omp_pause_soft, omp_get_initial_device()) == 0) team_size() = 1;
}

[[gnu::constructor]] void watch_for_forks() { os::call_before_fork(end_team_before_fork); }

void try_threads_at_once(int count) {
  std::mutex gate;
  std::vector<std::jthread> threads;
  threads.reserve(count);
  const std::scoped_lock closed(gate);
  for (int i = 0; i < count; ++i) threads.emplace_back([&] { const std::scoped_lock pass(gate); });
}

}  // namespace

void start_team(int threads) {
  if (threads > team_size()) {
    try_threads_at_once(threads - team_size());
    // At once, before anything else takes the room that the trial found.
#pragma omp parallel num_threads(threads)
    {
#pragma omp barrier
    }
  }
  if (threads > 1) team_size() = threads;
}

}  // namespace cuboid::cpu
