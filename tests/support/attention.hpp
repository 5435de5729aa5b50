#pragma once

#include <cmath>
#include <functional>

#include "support/graphs.hpp"

// Attention, and the pieces around it, as models spell them.
namespace cuboid::test {

using Change = std::function<ValueId(ValueId)>;

inline ValueId with_last_two_swapped(GraphBuilder& g, ValueId x) {
  const int rank = g.type(x).rank();
  std::vector<int> order;
  for (int axis = 0; axis < rank - 2; ++axis) order.push_back(axis);
  order.insert(order.end(), {rank - 1, rank - 2});
  return g.transpose(x, order);
}

inline ValueId with_number(GraphBuilder& g, ScalarOp op, ValueId x, double number) {
  return g.map(op, {x, g.scalar(number, g.type(x).rank(), g.type(x).element)});
}

inline ValueId attend(GraphBuilder& g, ValueId queries, ValueId keys, ValueId values,
                      const Change& of_scores = {}, const Change& of_weights = {}) {
  ValueId x = g.add(MatMul{}, {queries, with_last_two_swapped(g, keys)});
  if (of_scores) x = of_scores(x);
  x = g.add(Softmax{g.type(x).rank() - 1}, {x});
  return g.add(MatMul{}, {of_weights ? of_weights(x) : x, values});
}

inline ValueId part_of(GraphBuilder& g, ValueId x, int axis, const Dim& start, const Dim& count) {
  Slice slice;
  for (const Dim& extent : g.shape(x)) slice.ranges.push_back({0, extent});
  slice.ranges[axis] = {start, count};
  return g.add(slice, {x});
}

inline ValueId linear(GraphBuilder& g, ValueId x, int64_t filters, bool has_bias = true) {
  Extents extents(g.type(x).rank(), 1);
  extents.back() = filters;
  const Extents row = extents;
  extents.end()[-2] = g.shape(x).back().value();
  const ValueId y = g.add(MatMul{}, {x, g.random(extents, -0.3, 0.3)});
  return has_bias ? g.map(ScalarOp::kAdd, {y, g.random(row)}) : y;
}

// Of x [batch, tokens, heads * size], through layers of their own, of which one has no bias.
inline ValueId self_attention(GraphBuilder& g, ValueId x, int64_t heads,
                              const Change& of_scores = {}) {
  const Shape shape = g.shape(x);
  const int64_t width = shape[2].value();
  const auto project = [&](bool has_bias) {
    const Shape split = {shape[0], shape[1], heads, width / heads};
    return g.transpose(g.reshape(linear(g, x, width, has_bias), split), {0, 2, 1, 3});
  };
  const ValueId queries = with_number(g, ScalarOp::kMul, project(true), 0.25);
  const ValueId keys = project(false);
  const ValueId y = attend(g, queries, keys, project(true), of_scores);
  return linear(g, g.reshape(g.transpose(y, {0, 2, 1, 3}), shape), width);
}

// Swin's: a bias for each head, and -100 between tokens whose regions [windows, tokens] differ.
inline ValueId shifted_window_scores(GraphBuilder& g, ValueId scores, ValueId regions) {
  using enum ScalarOp;
  const Shape shape = g.shape(scores);
  const Dim windows = g.shape(regions)[0];
  const int64_t tokens = shape[3].value();
  const ValueId gaps = g.map(
      kSub, {g.reshape(regions, {windows, 1, tokens}), g.reshape(regions, {windows, tokens, 1})});
  const ValueId is_same = with_number(g, kEqual, gaps, 0);
  const ValueId apart = g.map(kSelect, {g.map(kNot, {is_same}), g.scalar(-100, 3), gaps});
  const ValueId mask = g.map(kSelect, {is_same, g.scalar(0, 3), apart});
  const ValueId biased = g.map(kAdd, {scores, g.random({1, shape[1].value(), tokens, tokens})});
  const Shape by_window = {floor_div(shape[0], windows), windows, shape[1], tokens, tokens};
  return g.reshape(
      g.map(kAdd, {g.reshape(biased, by_window), g.reshape(mask, {1, windows, 1, tokens, tokens})}),
      shape);
}

// PyTorch's, for a bool mask [batch, 1, queries, keys]: a query that may see nothing gives zeros.
inline ValueId masked_attention(GraphBuilder& g, ValueId queries, ValueId keys, ValueId values,
                                ValueId mask) {
  using enum ScalarOp;
  return attend(
      g, queries, keys, values,
      [&](ValueId scores) { return g.map(kSelect, {mask, scores, g.scalar(-HUGE_VAL, 4)}); },
      [&](ValueId weights) {
        return g.map(kSelect, {g.map(kIsNan, {weights}), g.scalar(0, 4), weights});
      });
}

// Keras's, whose mask also multiplies the weights.
inline ValueId twice_masked_attention(GraphBuilder& g, ValueId queries, ValueId keys,
                                      ValueId values, ValueId mask) {
  using enum ScalarOp;
  return attend(
      g, queries, keys, values,
      [&](ValueId scores) { return g.map(kSelect, {mask, scores, g.scalar(-1e9, 4)}); },
      [&](ValueId weights) { return g.map(kMul, {weights, g.cast(mask, DType::kF32)}); });
}

// x / max(its length along the last axis, least), as torch.nn.functional.normalize.
inline ValueId unit_rows(GraphBuilder& g, ValueId x, double least) {
  using enum ScalarOp;
  const ValueId squares =
      g.add(Reduce{Reduce::Kind::kSum, {g.type(x).rank() - 1}}, {g.map(kMul, {x, x})});
  return g.map(kDiv, {x, with_number(g, kMax, g.map(kSqrt, {squares}), least)});
}

// One block of shifted windows of 2 x 3, on x [1, 3, 5, channels], around `inside`.
inline ValueId through_shifted_windows(GraphBuilder& g, ValueId x, const Change& inside) {
  const Dim channels = g.shape(x).back();
  const auto roll = [&](ValueId y, int axis, int64_t shift) {
    const Dim extent = g.shape(y)[axis];
    return g.add(Concat{axis},
                 {part_of(g, y, axis, shift, extent - shift), part_of(g, y, axis, 0, shift)});
  };
  ValueId y = g.add(Pad{.before = {0, 0, 0, 0}, .after = {0, 1, 1, 0}}, {x, g.scalar(0)});
  y = g.reshape(roll(roll(y, 1, 1), 2, 1), {1, 2, 2, 2, 3, channels});
  y = inside(g.reshape(g.transpose(y, {0, 1, 3, 2, 4, 5}), {4, 6, channels}));
  y = g.transpose(g.reshape(y, {1, 2, 2, 2, 3, channels}), {0, 1, 3, 2, 4, 5});
  y = roll(roll(g.reshape(y, {1, 4, 6, channels}), 1, 3), 2, 5);
  return part_of(g, part_of(g, y, 1, 0, 3), 2, 0, 5);
}

// The same with its residual.
inline ValueId in_shifted_windows(GraphBuilder& g, ValueId x, const Change& inside) {
  return g.map(ScalarOp::kAdd, {x, through_shifted_windows(g, x, inside)});
}

}  // namespace cuboid::test
