#pragma once

// For kernels in which kLanes threads (1, a warp or the block) work on one line of a tensor.
// Layer: X, kLanes, length, lines, x, x_along, x_offset.
#include "common/threads.cuh"

typedef Wide<Layer::X> Value;

struct Line {
  Index index;
  int lane;
  Index length;  // 0 for threads past the last line, which still take part in combining
  const Layer::X* start;
  bool exists;
};

DEVICE Line this_line(const Layer& layer) {
  const Index index =
      Index(block_index()) * (Layer::kThreads / Layer::kLanes) + thread_index() / Layer::kLanes;
  const bool exists = index < layer.lines();
  return {index, thread_index() % Layer::kLanes, exists ? layer.length() : 0,
          layer.x() + (exists ? layer.x_offset(index) : 0), exists};
}

DEVICE Value element(const Layer& layer, const Line& line, Index position) {
  return widen(line.start[layer.x_along(position)]);
}

// Every lane gets the combination of all lanes' values, formed in a fixed order.
template <typename T, typename Combine>
DEVICE T across_lanes(T value, Combine combine) {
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

// Folds term(position) over the line. Runs of 256 terms are folded first, which keeps the rounding
// error of a long sum small.
template <typename T, typename Term, typename Combine>
DEVICE T fold_line(const Line& line, T identity, Term term, Combine combine) {
  constexpr int kRun = 256 * Layer::kLanes;
  T total = identity;
  for (Index first = line.lane; first < line.length; first += kRun) {
    const Index end = smaller<Index>(first + kRun, line.length);
    T part = identity;
    for (Index position = first; position < end; position += Layer::kLanes) {
      part = combine(part, term(position));
    }
    total = combine(total, part);
  }
  return across_lanes(total, combine);
}

template <typename Term>
DEVICE Value sum_line(const Line& line, Term term) {
  return fold_line(line, Value(0), term, [](Value a, Value b) { return op_add(a, b); });
}
