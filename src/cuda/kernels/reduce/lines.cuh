#pragma once

// For kernels in which lanes work on one line of a tensor. Lines that are few and long are cut into
// parts: a first launch leaves a partial result of each, and a second one combines those.
// Layer: X, kLanes, kLeavesPartials, kPartialBytes, kSpansParts, length, lines, part_length,
// partials, parts, x, x_along, x_offset.
#include "reduce/lanes.cuh"

typedef Wide<Layer::X> Value;

struct Span {
  Index first;
  Index end;
};

// Past the last line the spans are empty, since those threads still take part in combining.
struct Line {
  Index index;
  Index part;
  Span elements;  // of this part
  Span parts;
  const Layer::X* start;
  bool exists;
};

DEVICE Line this_line(const Layer& layer) {
  Index index = item_of_lanes(), part = 0;
  if (Layer::kSpansParts) {
    part = index;
    index = take(part, layer.lines());
  }
  if (index >= layer.lines() || part >= layer.parts()) return {0, 0, {}, {}, layer.x(), false};
  const Index first = smaller(part * layer.part_length(), layer.length());
  return {index,
          part,
          {first, smaller(first + layer.part_length(), layer.length())},
          {0, layer.parts()},
          layer.x() + layer.x_offset(index),
          true};
}

DEVICE Value element(const Layer& layer, const Line& line, Index position) {
  return widen(line.start[layer.x_along(position)]);
}

DEVICE bool has_partials(const Layer& layer) {
  return !Layer::kLeavesPartials && layer.parts() > 1;
}

template <typename T>
DEVICE T& partial(const Layer& layer, const Line& line, Index part) {
  static_assert(sizeof(T) <= Layer::kPartialBytes, "A partial result must fit its place.");
  return reinterpret_cast<T*>(layer.partials())[part * layer.lines() + line.index];
}

template <typename T>
DEVICE void leave_partial(const Layer& layer, const Line& line, const T& value) {
  if (line.exists && this_lane() == 0) partial<T>(layer, line, line.part) = value;
}

// Folds term(position) over the span. Runs of 256 terms are folded first, which keeps the rounding
// error of a long sum small.
template <typename T, typename Term, typename Combine>
DEVICE T fold(Span span, T identity, Term term, Combine combine) {
  constexpr int kRun = 256 * Layer::kLanes;
  T total = identity;
  for (Index first = span.first + this_lane(); first < span.end; first += kRun) {
    const Index end = smaller<Index>(first + kRun, span.end);
    T run = identity;
    for (Index position = first; position < end; position += Layer::kLanes) {
      run = combine(run, term(position));
    }
    total = combine(total, run);
  }
  return across_lanes(total, combine);
}

// Folds the partial results if there are any, and else the elements.
template <typename T, typename Term, typename Combine>
DEVICE T fold_line(const Layer& layer, const Line& line, T identity, Term term, Combine combine) {
  const auto of_part = [&](Index part) { return partial<T>(layer, line, part); };
  return has_partials(layer) ? fold(line.parts, identity, of_part, combine)
                             : fold(line.elements, identity, term, combine);
}

template <typename Term>
DEVICE Value sum_over(Span span, Term term) {
  return fold(span, Value(0), term, [](Value a, Value b) { return op_add(a, b); });
}
