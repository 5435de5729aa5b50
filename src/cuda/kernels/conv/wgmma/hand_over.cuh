#pragma once

// Blocks share the stages of the last tiles out evenly, so that none is idle in the last round.
// Each share is at least a tile long, so at most two blocks meet in one tile. Their sums are added
// by whichever comes second, which gives the same bits either way.
// Layer: counters, handed.

struct StageShare {
  int begin;
  int end;
};

DEVICE StageShare share_of_stages(int stages) {
  const int left_over = take(stages, block_count());
  const int begin = block_index() * stages + smaller(block_index(), left_over);
  return {begin, begin + stages + (block_index() < left_over)};
}

// Returns whether this warp now has the whole sums. It waits only for a warp that is writing.
template <int kWarps, typename Sum, int kSlices, int kSums>
DEVICE bool join_sums(const Layer& layer, int meeting, Sum (&sums)[kSlices][kSums]) {
  constexpr int kArrived = 1, kWritten = 2, kVectors = kSums / 4;
  const int warp = meeting * kWarps + thread_index() / 32;
  int* counter = layer.counters() + warp;
  Sum* handed = layer.handed() + (warp * kSlices * kVectors * 32 + thread_index() % 32) * 4;
  int seen = warp_atomic_add(counter, kArrived);
  if (seen == 0) {
    UNROLL
    for (int i = 0; i < kSlices * kVectors; ++i)
      store_vector<4>(handed + i * 128, sums[i / kVectors] + i % kVectors * 4);
    warp_atomic_add(counter, kWritten);
    return false;
  }
  while (seen < kArrived + kWritten) seen = warp_atomic_add(counter, 0);
  UNROLL
  for (int i = 0; i < kSlices * kVectors; ++i) {
    const auto other = load_vector<4>(handed + i * 128);
    UNROLL
    for (int lane = 0; lane < 4; ++lane) sums[i / kVectors][i % kVectors * 4 + lane] += other[lane];
  }
  return true;
}
