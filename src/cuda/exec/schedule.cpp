#include "cuda/exec/schedule.hpp"

#include <algorithm>
#include <numeric>

#include "base/checked.hpp"

namespace cuboid::cuda {
namespace {

constexpr int64_t kBufferAlignment = 1024;
// The analysis of branches is quadratic, so a longer plan runs as one chain.
constexpr size_t kMostLaunchesWithBranches = 2048;

// A step may read what the one before wrote, so a buffer that a repeat uses lives through all of
// it.
void extend_over_repeats(const Plan& plan, std::vector<int>& users) {
  for (const Repeat& repeat : plan.repeats) {
    const auto first = std::lower_bound(users.begin(), users.end(), repeat.first);
    const auto end = std::lower_bound(first, users.end(), repeat.end);
    if (first != end) users.insert(users.erase(first, end), {repeat.first, repeat.end - 1});
  }
}

}  // namespace

Schedule::Schedule(const Plan& plan)
    : parents_(plan.launches.size()), users_(plan.buffers_bytes.size()) {
  const int count = static_cast<int>(plan.launches.size());
  for (int i = 0; i < count; ++i) {
    for_each_address(plan.launches[i], [&](const Address& address) {
      if (address.space == Address::Space::kBuffer) users_[address.index].push_back(i);
    });
  }
  for (std::vector<int>& users : users_) extend_over_repeats(plan, users);
  if (plan.launches.size() > kMostLaunchesWithBranches) {
    for (int i = 1; i < count; ++i) parents_[i] = {i - 1};
    return;
  }
  ancestors_.assign(count, std::vector<bool>(count));
  for (int i = 0; i < count; ++i) {
    std::vector<int> after = plan.launches[i].after;
    std::sort(after.rbegin(), after.rend());
    for (const int parent : after) {
      if (ancestors_[i][parent]) continue;
      parents_[i].push_back(parent);
      ancestors_[i][parent] = true;
      for (int j = 0; j < parent; ++j) ancestors_[i][j] = ancestors_[i][j] || ancestors_[parent][j];
    }
  }
}

bool Schedule::is_done_before(int buffer, int other) const {
  for (const int later : users_[other]) {
    for (const int earlier : users_[buffer]) {
      if (!ancestors_[later][earlier]) return false;
    }
  }
  return true;
}

MemoryLayout Schedule::place_buffers(std::span<const int64_t> buffers_bytes) const {
  if (ancestors_.empty()) {
    std::vector<BufferLife> lives;
    for (size_t i = 0; i < users_.size(); ++i) {
      lives.push_back(users_[i].empty()
                          ? BufferLife{}
                          : BufferLife{buffers_bytes[i], users_[i].front(), users_[i].back()});
    }
    return plan_memory(lives, kBufferAlignment);
  }
  std::vector<int> by_size(buffers_bytes.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::stable_sort(by_size.begin(), by_size.end(),
                   [&](int a, int b) { return buffers_bytes[a] > buffers_bytes[b]; });

  MemoryLayout layout{.offsets_bytes = std::vector<int64_t>(buffers_bytes.size())};
  std::vector<int> by_offset;
  for (const int buffer : by_size) {
    if (users_[buffer].empty()) continue;
    int64_t offset = 0;
    for (const int placed : by_offset) {
      const int64_t start = layout.offsets_bytes[placed];
      if (checked_add(offset, buffers_bytes[buffer]) <= start) break;
      if (is_done_before(buffer, placed) || is_done_before(placed, buffer)) continue;
      offset = std::max(offset, round_up(start + buffers_bytes[placed], kBufferAlignment));
    }
    layout.offsets_bytes[buffer] = offset;
    layout.total_bytes = std::max(layout.total_bytes, checked_add(offset, buffers_bytes[buffer]));
    const auto next = std::find_if(by_offset.begin(), by_offset.end(), [&](int placed) {
      return layout.offsets_bytes[placed] > offset;
    });
    by_offset.insert(next, buffer);
  }
  return layout;
}

}  // namespace cuboid::cuda
