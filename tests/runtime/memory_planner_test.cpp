#include "runtime/memory_planner.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace cuboid {
namespace {

TEST(MemoryPlanner, AChainNeedsOnlyItsLargestPair) {
  const std::vector<BufferLife> buffers = {
      {100, 0, 1}, {256, 1, 2}, {64, 2, 3}, {256, 3, 4}, {0, 0, 4}};
  EXPECT_EQ(plan_memory(buffers, 64).total_bytes, 128 + 256);
  EXPECT_EQ(plan_memory({}, 64).total_bytes, 0);
}

TEST(MemoryPlanner, LiveBuffersNeverOverlap) {
  constexpr uint64_t kCount = 600;
  std::mt19937_64 random(kCount);  // NOLINT(bugprone-random-generator-seed): tests repeat
  std::vector<BufferLife> buffers;
  for (uint64_t i = 0; i < kCount; ++i) {
    const auto first = static_cast<int>(random() % 200);
    const auto length = static_cast<int>(random() % (i % 10 == 0 ? 100 : 4));
    buffers.push_back(
        {static_cast<int64_t>(1 + (random() % (uint64_t{1} << 33))), first, first + length});
  }
  const MemoryLayout layout = plan_memory(buffers, 256);
  const std::vector<int64_t>& at = layout.offsets_bytes;
  for (size_t i = 0; i < kCount; ++i) {
    ASSERT_EQ(at[i] % 256, 0);
    ASSERT_LE(at[i] + buffers[i].bytes, layout.total_bytes);
    for (size_t j = 0; j < i; ++j) {
      const bool meet = buffers[i].first_step <= buffers[j].last_step &&
                        buffers[j].first_step <= buffers[i].last_step;
      const bool overlap = at[i] < at[j] + buffers[j].bytes && at[j] < at[i] + buffers[i].bytes;
      ASSERT_FALSE(meet && overlap) << i << " and " << j;
    }
  }
}

TEST(MemoryPlanner, PacksManyBuffersThatAreAllLive) {
  std::vector<BufferLife> buffers;
  for (int step = 0; step < 50000; ++step) buffers.push_back({64, step, 100000 - step});
  EXPECT_EQ(plan_memory(buffers, 64).total_bytes, 64 * 50000);
}

}  // namespace
}  // namespace cuboid
