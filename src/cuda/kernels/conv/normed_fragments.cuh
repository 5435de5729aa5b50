#pragma once

// Stores the rows of a tile that holds all filters, and then their norm. A quad has a whole row.
// Layer: NormedValue, kCentred, kEpsilon, kLeastDivisor, normed_fixed, normed_store, normed_value,
// normed_varying, output_store.
#include "conv/fragments.cuh"

// Where a thread holds filter `i` of its own, counted through all groups of columns.
DEVICE constexpr int sum_of(int i, int row) { return i / 2 * 4 + 2 * row + i % 2; }

template <int kColumns, typename Function>
DEVICE f32 mean_of_row(const f32* values, int row, Function function) {
  f32 sum = 0;
  UNROLL
  for (int i = 0; i < kColumns / 4; ++i) sum += function(values[sum_of(i, row)]);
  sum += shuffled(sum, 1);
  sum += shuffled(sum, 2);
  return sum * (1.0f / kColumns);
}

template <int kColumns, int kBatch>
DEVICE void store_normed_fragments(const Layer& layer, f32* sums, const RowPair& pair) {
  UNROLL
  for (int column = 0; column < kColumns; column += kBatch * kGroupColumns) {
    FragmentOutput<kBatch> output;
    output.fetch(layer, pair, column, kColumns);
    f32* batch = sums + column / 2;
    UNROLL
    for (int vector = 0; vector < 2 * kBatch; ++vector) {
      const int group = vector / 2, row = vector % 2;
      f32 results[kWidth];
      UNROLL
      for (int i = 0; i < kWidth; ++i) {
        results[i] = output.result(layer, batch, group, row, i);
        batch[sum_of(group * kWidth + i, row)] = results[i];
      }
      const Place& place = output.places[group][row];
      if (place.exists) layer.output_store<kWidth>(place.row, place.channel, results);
    }
  }

  f32 means[2], scales[2];
  UNROLL
  for (int row = 0; row < 2; ++row) {
    const f32 mean =
        Layer::kCentred ? mean_of_row<kColumns>(sums, row, [](f32 x) { return x; }) : 0;
    const f32 variance =
        mean_of_row<kColumns>(sums, row, [&](f32 x) { return (x - mean) * (x - mean); });
    means[row] = mean;
    scales[row] = 1 / op_max(op_sqrt(variance + f32(Layer::kEpsilon)), f32(Layer::kLeastDivisor));
  }

  UNROLL
  for (int group = 0; group < kColumns / kGroupColumns; ++group) {
    const int filter = group * kGroupColumns + thread_index() % 4 * kWidth;
    const auto fixed = layer.normed_fixed<kWidth>(0, filter);
    UNROLL
    for (int row = 0; row < 2; ++row) {
      if (!pair.exists[row]) continue;
      const auto varying = layer.normed_varying<kWidth>(pair.rows[row], filter);
      Layer::NormedValue results[kWidth];
      UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const f32 x = (sums[sum_of(group * kWidth + i, row)] - means[row]) * scales[row];
        results[i] = layer.normed_value(x, fixed, varying, i);
      }
      layer.normed_store<kWidth>(pair.rows[row], filter, results);
    }
  }
}
