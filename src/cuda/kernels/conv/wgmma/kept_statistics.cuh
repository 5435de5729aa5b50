#pragma once

// The sums and the sums of squares of all that a block stores, which has one tile of filters.
// Layer: kFilterTiles, kFilters, kKeepsSquares, kPartialPitch, partial.
#include "conv/fragments.cuh"

template <int kColumns>
struct KeptStatistics {
  // The 8 lanes that hold the same filters each keep an eighth of their numbers.
  static constexpr int kShare = 2 * kWidth / 8;
  static_assert(kShare >= 1, "A thread must hold four neighbouring filters.");
  f32 kept[kColumns / kGroupColumns][kShare];

  // Each exchange adds half of the numbers, and gives the other half away.
  template <int kLanes, int kCount>
  DEVICE static void exchange(f32* own) {
    const bool is_upper = (thread_index() & kLanes) != 0;
    UNROLL
    for (int i = 0; i < kCount; ++i) {
      const f32 low = own[i], high = own[i + kCount];
      own[i] = (is_upper ? high : low) + shuffled(is_upper ? low : high, kLanes);
    }
  }

  template <typename Sum, int kSlices, typename RowsOf>
  DEVICE void store_fragments(const Layer& layer, const Sum (&sums)[kSlices][kColumns / 2],
                              RowsOf rows_of, int first_filter) {
    UNROLL
    for (int group = 0; group < kColumns / kGroupColumns; ++group) {
      f32 own[2 * kWidth] = {};
      UNROLL
      for (int slice = 0; slice < kSlices; ++slice) {
        FragmentOutput<1> output;
        output.fetch(layer, rows_of(slice), first_filter + group * kGroupColumns, Layer::kFilters);
        output.store(layer, sums[slice] + group * kGroupColumns / 2, [&](int i, f32 value) {
          own[2 * i] += value;
          if (Layer::kKeepsSquares) own[2 * i + 1] += value * value;
        });
      }
      exchange<16, kWidth>(own);
      exchange<8, kWidth / 2>(own);
      exchange<4, kWidth / 4>(own);
      UNROLL
      for (int i = 0; i < kShare; ++i) kept[group][i] += own[i];
    }
  }

  // `of_warps` is shared memory that is free once all kWarps are here.
  template <int kWarps>
  DEVICE void store(const Layer& layer, f32* of_warps) const {
    const int thread = thread_index();
    f32* own =
        of_warps + thread / 32 * 2 * kColumns + thread % 4 * 2 * kWidth + thread % 32 / 4 * kShare;
    sync_threads(32 * kWarps);
    UNROLL
    for (int i = 0; i < kColumns / kGroupColumns * kShare; ++i)
      own[i / kShare * 2 * kGroupColumns + i % kShare] = kept[i / kShare][i % kShare];
    sync_threads(32 * kWarps);
    int worker = block_index();
    const int first = take(worker, Layer::kFilterTiles) * kColumns;
    for (int i = thread; i < 2 * smaller(kColumns, Layer::kFilters - first); i += 32 * kWarps) {
      f32 total = 0;
      UNROLL
      for (int warp = 0; warp < kWarps; ++warp) total += of_warps[warp * 2 * kColumns + i];
      layer.partial()[2 * (worker * Layer::kPartialPitch + first) + i] = total;
    }
  }
};
