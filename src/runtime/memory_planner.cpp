#include "runtime/memory_planner.hpp"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <numeric>

#include "base/checked.hpp"

namespace cuboid {
namespace {

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

// Sorted, with neighbours joined, which keeps it short however many buffers it stands for.
using RangeSet = std::vector<Range>;

void insert(RangeSet& set, Range range) {
  const auto first = std::partition_point(set.begin(), set.end(),
                                          [&](Range other) { return other.end < range.begin; });
  auto last = first;
  for (; last != set.end() && last->begin <= range.end; ++last) {
    range = {std::min(range.begin, last->begin), std::max(range.end, last->end)};
  }
  set.insert(set.erase(first, last), range);
}

// Which bytes are taken at which steps: a segment tree over the steps.
class Occupancy {
 public:
  explicit Occupancy(int64_t step_count) : steps_{0, step_count}, nodes_(4 * step_count) {}

  void take(Range life, Range bytes) {
    descend(1, steps_, life, [&](TreeNode& node, bool is_covered) {
      insert(node.at_some_step, bytes);
      if (is_covered) insert(node.at_every_step, bytes);
    });
  }

  // In no order, and with overlaps.
  std::vector<Range> taken_during(Range life) {
    std::vector<Range> taken;
    descend(1, steps_, life, [&](const TreeNode& node, bool is_covered) {
      const RangeSet& set = is_covered ? node.at_some_step : node.at_every_step;
      taken.insert(taken.end(), set.begin(), set.end());
    });
    return taken;
  }

 private:
  struct TreeNode {
    RangeSet at_some_step;
    RangeSet at_every_step;
  };

  template <typename Visit>
  void descend(size_t index, Range steps, Range life, const Visit& visit) {
    if (life.end <= steps.begin || steps.end <= life.begin) return;
    const bool is_covered = life.begin <= steps.begin && steps.end <= life.end;
    visit(nodes_[index], is_covered);
    if (is_covered) return;
    const int64_t middle = std::midpoint(steps.begin, steps.end);
    descend(2 * index, {steps.begin, middle}, life, visit);
    descend((2 * index) + 1, {middle, steps.end}, life, visit);
  }

  Range steps_;
  std::vector<TreeNode> nodes_;
};

// The start of the tightest gap that holds `bytes`, or else the end of what is taken.
int64_t best_offset(std::vector<Range> taken, int64_t bytes) {
  std::sort(taken.begin(), taken.end(), [](Range a, Range b) { return a.begin < b.begin; });
  int64_t top = 0;
  int64_t best = -1;
  int64_t best_gap = std::numeric_limits<int64_t>::max();
  for (const Range range : taken) {
    const int64_t gap = range.begin - top;
    if (gap >= bytes && gap < best_gap) {
      best = top;
      best_gap = gap;
    }
    top = std::max(top, range.end);
  }
  return best >= 0 ? best : top;
}

struct Request {
  size_t index = 0;
  int64_t bytes = 0;
  Range life;
};

MemoryLayout place_in_order(const std::vector<Request>& requests, int64_t step_count) {
  MemoryLayout layout{.offsets_bytes = std::vector<int64_t>(requests.size())};
  Occupancy occupancy(step_count);
  for (const Request& request : requests) {
    if (request.bytes == 0) continue;
    const int64_t offset = best_offset(occupancy.taken_during(request.life), request.bytes);
    const int64_t end = checked_add(offset, request.bytes);
    occupancy.take(request.life, {offset, end});
    layout.offsets_bytes[request.index] = offset;
    layout.total_bytes = std::max(layout.total_bytes, end);
  }
  return layout;
}

}  // namespace

MemoryLayout plan_memory(std::span<const BufferLife> buffers, int64_t alignment_bytes) {
  expect(alignment_bytes > 0, "an arena's alignment is positive");
  // Two lives overlap exactly when they share a step at which some buffer starts.
  std::vector<int> starts;
  for (const BufferLife& buffer : buffers) starts.push_back(buffer.first_step);
  std::sort(starts.begin(), starts.end());
  starts.erase(std::unique(starts.begin(), starts.end()), starts.end());

  std::vector<Request> requests;
  for (const BufferLife& buffer : buffers) {
    expect(buffer.bytes >= 0 && buffer.first_step <= buffer.last_step,
           "a buffer has a size and a life");
    const auto first = std::lower_bound(starts.begin(), starts.end(), buffer.first_step);
    const auto last = std::upper_bound(starts.begin(), starts.end(), buffer.last_step);
    requests.push_back(
        {.index = requests.size(),
         .bytes = checked_multiply(ceil_div(buffer.bytes, alignment_bytes), alignment_bytes),
         .life = {first - starts.begin(), last - starts.begin()}});
  }

  // Largest first is usually best; a long-lived skip connection sometimes packs better by area.
  const auto place_by = [&](double (*weight)(const Request&)) {
    std::stable_sort(requests.begin(), requests.end(),
                     [&](const Request& a, const Request& b) { return weight(a) > weight(b); });
    return place_in_order(requests, std::ssize(starts));
  };
  MemoryLayout by_size = place_by([](const Request& r) { return static_cast<double>(r.bytes); });
  MemoryLayout by_area = place_by([](const Request& r) {
    return static_cast<double>(r.bytes) * static_cast<double>(r.life.end - r.life.begin);
  });
  return by_area.total_bytes < by_size.total_bytes ? by_area : by_size;
}

}  // namespace cuboid
