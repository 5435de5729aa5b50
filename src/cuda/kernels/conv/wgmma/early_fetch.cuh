#pragma once

// Stores a tile's sums without waiting for the fused operands. Those of the first kEarly groups of
// columns are fetched before the products, and the others into the registers that stores set free.
// Layer: kFilters.
#include "conv/fragments.cuh"

template <int kSlices, int kColumns, int kEarly>
struct EarlyFetch {
  static constexpr int kGroups = kColumns / kGroupColumns, kAll = kSlices * kGroups;
  FragmentOutput<1> outputs[kAll];

  // `rows` gives the RowPair of a slice.
  template <typename Rows>
  DEVICE void start(const Layer& layer, Rows rows, int first_filter) {
    fetch(layer, rows, first_filter, 0, fetched_after(0));
  }

  template <typename Rows, typename Sum>
  DEVICE void store(const Layer& layer, Rows rows, int first_filter,
                    const Sum (&sums)[kSlices][kColumns / 2]) {
    UNROLL
    for (int i = 0; i < kAll; ++i) {
      outputs[i].store(layer, sums[i / kGroups] + i % kGroups * kGroupColumns / 2, NoStatistics());
      fetch(layer, rows, first_filter, fetched_after(i), fetched_after(i + 1));
    }
  }

 private:
  DEVICE static constexpr int fetched_after(int stored) {
    return kEarly + stored + (stored + 1) / 2;
  }

  template <typename Rows>
  DEVICE void fetch(const Layer& layer, Rows rows, int first_filter, int begin, int end) {
    UNROLL
    for (int i = 0; i < kAll; ++i) {
      if (i < begin || i >= end) continue;
      outputs[i] = {};  // or ptxas keeps the registers of a load that may be skipped from the start
      outputs[i].fetch(layer, rows(i / kGroups), first_filter + i % kGroups * kGroupColumns,
                       Layer::kFilters);
    }
  }
};
