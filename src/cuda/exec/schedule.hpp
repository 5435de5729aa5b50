#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/exec/plan.hpp"
#include "runtime/memory_planner.hpp"

namespace cuboid::cuda {

// Which launches may run side by side, and so which buffers may share memory.
class Schedule {
 public:
  explicit Schedule(const Plan& plan);

  // The launches that `launch` directly follows, without those that the others imply.
  const std::vector<int>& parents(int launch) const { return parents_[launch]; }

  // Two buffers overlap only if every use of one is bound to end before any use of the other.
  MemoryLayout place_buffers(std::span<const int64_t> buffers_bytes) const;

 private:
  bool is_done_before(int buffer, int other) const;

  std::vector<std::vector<int>> parents_;
  std::vector<std::vector<int>> users_;       // per buffer, ascending
  std::vector<std::vector<bool>> ancestors_;  // per launch; empty when they run in one chain
};

}  // namespace cuboid::cuda
