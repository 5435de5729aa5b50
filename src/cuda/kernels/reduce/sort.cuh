// One pass of a stable merge sort, which keeps only the first elements of each sorted run. A thread
// finds one element's rank in its new run: in the first pass by counting those ahead of it, and
// later by a binary search in each run that its own is merged with.
// Layer: X, kLargest, kMerged, kept, kept_before, length, lines, positions, positions_offset,
// positions_step, run, runs, slots, x, x_offset, x_positions, x_step, y, y_offset, y_step.
#include "common/ranking.cuh"
#include "common/threads.cuh"

typedef Wide<Layer::X> Value;
static_assert(Layer::kMerged >= 1, "A pass merges several runs, or makes the first ones.");
constexpr bool kCounts = Layer::kMerged == 1;

// Among equals, the one from earlier in the line is ahead.
DEVICE bool is_ahead(Value other, bool is_earlier, Value own) {
  const Value a = is_earlier ? own : other, b = is_earlier ? other : own;
  return (Layer::kLargest ? exceeds(a, b) : exceeds(b, a)) != is_earlier;
}

DEVICE Index run_length(const Layer& layer, Index run) {
  return smaller(layer.kept_before(), layer.length() - run * layer.run());
}

template <typename At>
DEVICE Index rank_by_counting(const Layer& layer, Index run, Index place, Value own, At at) {
  const Index count = run_length(layer, run), reach = larger(place, count - 1 - place);
  Index rank = 0;
  // Looking both ways from the element ends early on sorted data too.
  for (Index distance = 1; distance <= reach && rank < layer.kept(); ++distance) {
    if (distance <= place) rank += is_ahead(at(run, place - distance), true, own);
    if (place + distance < count) rank += is_ahead(at(run, place + distance), false, own);
  }
  return rank;
}

template <typename At>
DEVICE Index rank_by_searching(const Layer& layer, Index run, Index place, Value own, At at) {
  const Index first = run - run % Layer::kMerged;
  const Index end = smaller(first + Layer::kMerged, layer.runs());
  Index rank = place;
  for (Index other = first; other < end && rank < layer.kept(); ++other) {
    Index low = 0, high = other == run ? 0 : run_length(layer, other);
    while (low < high) {
      const Index middle = low + (high - low) / 2;
      if (is_ahead(at(other, middle), other < run, own)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    rank += low;
  }
  return rank;
}

KERNEL(Layer::kThreads, 1) {
  await_earlier_kernels();
  Index line = global_thread();
  const Index slot = take(line, layer.slots());
  Index run = slot;
  const Index place = take(run, layer.kept_before());
  if (line >= layer.lines() || place >= run_length(layer, run)) return;
  const Layer::X* x = layer.x() + layer.x_offset(line);
  const auto at = [&](Index in_run, Index i) {
    return widen(x[(in_run * layer.kept_before() + i) * layer.x_step()]);
  };
  const Value own = at(run, place);
  const Index rank = kCounts ? rank_by_counting(layer, run, place, own, at)
                             : rank_by_searching(layer, run, place, own, at);
  if (rank >= layer.kept()) return;
  const Index target = run / Layer::kMerged * layer.kept() + rank;
  put(layer.y()[layer.y_offset(line) + target * layer.y_step()], own);
  layer.positions()[layer.positions_offset(line) + target * layer.positions_step()] =
      kCounts ? slot : layer.x_positions()[line * layer.slots() + slot];
}
