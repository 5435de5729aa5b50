#pragma once

// Turns tensor-core sums into output. Of each 8 columns, a thread holds two, in two rows. Filters
// are dealt to columns so that a thread's are kWidth neighbours, and a quad writes 4 * kWidth
// neighbours with no exchange between threads.
// Layer: OutputFixed, OutputValue, OutputVarying, kWholeTiles, kWidth, output_fixed, output_store,
// output_value, output_varying.
#include "conv/conv_output.cuh"

constexpr int kWidth = Layer::kWidth;
constexpr int kGroupColumns = 4 * kWidth;

DEVICE constexpr int filter_of_column(int column) {
  return column / kGroupColumns * kGroupColumns + column % 8 / 2 * kWidth +
         column % kGroupColumns / 8 * 2 + column % 2;
}

// Padding for an input of levels.
DEVICE Unit unit_of_bytes(int level) {
  const u32 word = u8(level) * 0x01010101u;
  return {{word, word, word, word}};
}

// Zeroes the channels from `count` on. Levels may stay, since they meet weights of zero.
template <typename T, typename Words>
DEVICE void clear_padding(Words& unit, int count) {
  if (sizeof(T) == 1) return;
  UNROLL
  for (int i = 0; i < int(sizeof(unit) / 4); ++i) {
    const int bytes = count * int(sizeof(T)) - 4 * i;
    unit.words[i] &= bytes >= 4 ? ~0u : bytes > 0 ? 0xffffu : 0u;
  }
}

// Tensor cores would truncate a float to TF32.
template <typename T, int N>
DEVICE void round_operands(T, u32 (&words)[N]) {
  if constexpr (IsSame<T, f32>::value) {
    UNROLL
    for (u32& word : words) word = round_to_tf32(T(), word);
  }
}

struct RowPair {
  Index rows[2];
  bool exists[2];
};

struct NoStatistics {
  DEVICE void operator()(int, f32) const {}
};

// kGroups groups of columns. The fused operands are fetched apart from their use, so that a kernel
// can keep many loads in flight.
template <int kGroups>
struct FragmentOutput {
  Place places[kGroups][2];
  Layer::OutputFixed<kWidth> fixed[kGroups];
  Layer::OutputVarying<kWidth> varying[kGroups][2];

  DEVICE void fetch(const Layer& layer, const RowPair& pair, int first_filter, int end_filter) {
    UNROLL
    for (int group = 0; group < kGroups; ++group) {
      const int filter = first_filter + group * kGroupColumns + thread_index() % 4 * kWidth;
      const bool has_filter = Layer::kWholeTiles || filter < end_filter;
      UNROLL
      for (int row = 0; row < 2; ++row) {
        const Place place = place_of(layer, pair.rows[row], filter, has_filter && pair.exists[row]);
        places[group][row] = place;
        if (place.exists)
          varying[group][row] = layer.output_varying<kWidth>(place.row, place.channel);
      }
      if (has_filter) fixed[group] = layer.output_fixed<kWidth>(0, places[group][0].channel);
    }
  }

  template <typename Sum>
  DEVICE Layer::OutputValue result(const Layer& layer, const Sum* sums, int group, int row,
                                   int i) const {
    const Sum sum = sums[(group * kWidth / 2 + i / 2) * 4 + 2 * row + i % 2];
    return layer.output_value(sum, fixed[group], varying[group][row], i);
  }

  // `observe` sees each result, with its index among this thread's filters.
  template <typename Sum, typename Observe>
  DEVICE void store(const Layer& layer, const Sum* sums, Observe observe) const {
    UNROLL
    for (int group = 0; group < kGroups; ++group) {
      UNROLL
      for (int row = 0; row < 2; ++row) {
        const Place& place = places[group][row];
        if (!place.exists) continue;
        Layer::OutputValue results[kWidth];
        UNROLL
        for (int i = 0; i < kWidth; ++i) {
          results[i] = result(layer, sums, group, row, i);
          observe(group * kWidth + i, results[i]);
        }
        layer.output_store<kWidth>(place.row, place.channel, results);
      }
    }
  }

  // The maxima of 2 x 2 outputs, of the first group. The thread 4 lanes on has the neighbours along
  // W.
  template <typename Sum>
  DEVICE void store_maxima(const Layer& layer, const Sum* upper, const Sum* lower) const {
    UNROLL
    for (int row = 0; row < 2; ++row) {
      Layer::OutputValue results[kWidth];
      UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const f32 own = op_max(result(layer, upper, 0, row, i), result(layer, lower, 0, row, i));
        results[i] = op_max(own, shuffled(own, 4));
      }
      const Place& place = places[0][row];
      if (place.exists) layer.output_store<kWidth>(place.row, place.channel, results);
    }
  }
};

// All kColumns columns, kBatch groups at a time.
template <int kColumns, int kBatch, typename Sum>
DEVICE void store_fragments(const Layer& layer, const Sum* sums, const RowPair& pair,
                            int first_filter, int end_filter) {
  static_assert(kColumns % (kBatch * kGroupColumns) == 0,
                "A tile must be whole batches of groups of columns.");
  UNROLL
  for (int column = 0; column < kColumns; column += kBatch * kGroupColumns) {
    FragmentOutput<kBatch> output;
    output.fetch(layer, pair, first_filter + column, end_filter);
    output.store(layer, sums + column / 2, NoStatistics());
  }
}
