#pragma once

// For kernels in which kLanes threads work on one item.
// Layer: kLanes, kSharedBytes.
#include "common/threads.cuh"

static_assert(Layer::kLanes == 1 || Layer::kLanes == 32 || Layer::kLanes == Layer::kThreads,
              "An item's lanes must be one thread, a warp or the block.");
static_assert(Layer::kThreads % 32 == 0, "A block must be whole warps.");

DEVICE Index item_of_lanes() {
  return Index(block_index()) * (Layer::kThreads / Layer::kLanes) + thread_index() / Layer::kLanes;
}
DEVICE int this_lane() { return thread_index() % Layer::kLanes; }

// Every lane gets the combination of all lanes' values, formed in a fixed order.
template <typename T, typename Combine>
DEVICE T across_lanes(T value, Combine combine) {
  static_assert(Layer::kLanes / 32 * sizeof(T) <= Layer::kSharedBytes,
                "A value for each warp must fit the launch's shared memory.");
  if (Layer::kLanes == 1) return value;
  UNROLL
  for (int lanes = 16; lanes > 0; lanes /= 2) value = combine(value, shuffled(value, lanes));
  if (Layer::kLanes == 32) return value;
  T* of_warp = reinterpret_cast<T*>(shared_memory());
  sync_block();
  if (thread_index() % 32 == 0) of_warp[thread_index() / 32] = value;
  sync_block();
  value = of_warp[0];
  for (int warp = 1; warp < Layer::kLanes / 32; ++warp) value = combine(value, of_warp[warp]);
  return value;
}
