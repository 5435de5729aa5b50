#pragma once

// A warp whose slices follow each other along H, over inputs in shared memory: its products, its
// stores and its statistics.
// Layer: Sum, kFilters, kKeepsSquares, kKeepsStatistics, kPartialPitch, kPools, out, partial, size,
// stride.
#include "conv/staging.cuh"

static_assert(!Layer::kPools || kSlices % 2 == 0, "A warp that pools must have pairs of slices.");
static_assert(kTileColumns <= Layer::kThreads,
              "Each column must have a thread for its statistics.");

typedef Layer::Sum SliceSums[kSlices][kColumns / 2];

// One step, for all taps along H, which share their fragments: a line of input serves every slice
// whose window holds it. `own` is this lane's row under the first tap, and `weights` its column of
// [tap][half of the step][set][kTileColumns].
template <int kLineUnits, int kDilation, int kSets>
DEVICE void multiply_lines(SliceSums (&sums)[kSets], const Unit* own, const Unit* weights) {
  constexpr int kLines = (kSlices - 1) * Layer::stride(1) + (Layer::size(1) - 1) * kDilation + 1;
  u32 lines[kLines][4];
  bool is_loaded[kLines] = {};
  UNROLL
  for (int i = 0; i < Layer::size(1) * kSets; ++i) {
    const int tap = i / kSets, set = i % kSets;
    WeightFragments fragments;
    fragments.load(weights + (tap * 2 * kSets + set) * kTileColumns, 1);
    UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      const int line = slice * Layer::stride(1) + tap * kDilation;
      if (!is_loaded[line]) load_matrices<4>(lines[line], own + line * kLineUnits);
      is_loaded[line] = true;
      fragments.multiply(sums[set][slice], lines[line]);
    }
  }
}

// Where the result of an output voxel goes; when pooling, that of its 2 x 2.
DEVICE void aim_row(const Layer& layer, Index sample, int d, u32 h, u32 w, RowPair& pair, int i) {
  constexpr int kPool = Layer::kPools ? 2 : 1;
  const int height = layer.out(1) / kPool, width = layer.out(2) / kPool;
  pair.rows[i] = ((sample * layer.out(0) + d) * height + int(h / kPool)) * width + int(w / kPool);
  pair.exists[i] = d < layer.out(0) && h / kPool < height && w / kPool < width && w % kPool == 0;
}

typedef Sums<f32> GroupStatistics[kWidth];

// One group of columns of all slices, a few slices at a time.
template <typename RowsOf>
DEVICE void store_group(const Layer& layer, RowsOf rows_of, int filter_tile, const SliceSums& sums,
                        int column, GroupStatistics& own) {
  constexpr int kBatch = 4;
  const int first_filter = filter_tile * kTileColumns + warp_across() * kColumns + column;
  UNROLL
  for (int first = 0; first < kSlices; first += kBatch) {
    FragmentOutput<1> outputs[kBatch];
    UNROLL
    for (int slice = first; slice < smaller(first + kBatch, kSlices); ++slice)
      outputs[slice - first].fetch(layer, rows_of(slice), first_filter, Layer::kFilters);
    UNROLL
    for (int slice = first; slice < smaller(first + kBatch, kSlices); ++slice) {
      if constexpr (!Layer::kPools) {
        outputs[slice - first].store(layer, sums[slice] + column / 2, [&](int i, f32 value) {
          own[i].plain += value;
          if (Layer::kKeepsSquares) own[i].squares += value * value;
        });
      } else if (slice % 2 == 0) {
        outputs[slice - first].store_maxima(layer, sums[slice] + column / 2,
                                            sums[slice + 1] + column / 2);
      }
    }
  }
}

struct BlockStatistics {
  Sums<f32> of_warp[kWarpsDown][Layer::kKeepsStatistics ? kTileColumns : 1];

  DEVICE void gather(GroupStatistics& own, int column) {
    if (!Layer::kKeepsStatistics) return;
    const int first = warp_across() * kColumns + column + lane_index() * kWidth;
    UNROLL
    for (int i = 0; i < kWidth; ++i) {
      UNROLL
      for (int lanes = 4; lanes < 32; lanes *= 2) own[i].add(shuffled(own[i], lanes));
      if (lane_index() < 4) of_warp[warp_down()][first + i] = own[i];
    }
  }

  DEVICE void store(const Layer& layer, Index row, int filter_tile) const {
    if (!Layer::kKeepsStatistics) return;
    sync_block();
    const int first = filter_tile * kTileColumns, column = thread_index();
    if (column >= smaller(kTileColumns, Layer::kFilters - first)) return;
    Sums<f32> total = {};
    for (const auto& warp : of_warp) total.add(warp[column]);
    reinterpret_cast<Sums<f32>*>(layer.partial())[row * Layer::kPartialPitch + first + column] =
        total;
  }
};
