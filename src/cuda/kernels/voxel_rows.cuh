// Runs a step of voxels.cuh, with a warp for each row.
#include "common/prelude.cuh"

struct Warp {
  static constexpr int kCount = 32;
  int index;

  template <typename T>
  DEVICE T exchange(const T& value, int bit) const {
    return shuffled(value, bit);
  }
};

KERNEL(kThreads, 1) {
  const i64 row = i64(block_index()) * (kThreads / Warp::kCount) + thread_index() / Warp::kCount;
  if (row < layer.rows()) layer.run(row, Warp{thread_index() % Warp::kCount});
}
