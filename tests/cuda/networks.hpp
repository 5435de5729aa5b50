#pragma once

#include "support/graphs.hpp"

// Pieces of networks that the CUDA tests share. Tensors are channels-last.
namespace cuboid::test {

inline WindowAxis axis(int64_t size, int64_t stride, int64_t before, int64_t after,
                       int64_t dilation = 1) {
  return {size, stride, dilation, before, after};
}

inline ValueId per_channel(GraphBuilder& g, ValueId x, ScalarOp op, double low = -1,
                           double high = 1) {
  Extents extents(g.type(x).rank(), 1);
  extents.back() = g.shape(x).back().value();
  return g.map(op, {x, g.random(extents, low, high)});
}

inline ValueId biased(GraphBuilder& g, ValueId x) { return per_channel(g, x, ScalarOp::kAdd); }

inline ValueId normed(GraphBuilder& g, ValueId x, int64_t group_size = 1) {
  const ValueId plain =
      g.add(Norm{.axes = {1, 2, 3}, .channel_axis = 4, .group_size = group_size}, {x});
  return g.relu(biased(g, per_channel(g, plain, ScalarOp::kMul, 0.5, 1)));
}

inline ValueId transposed_conv(GraphBuilder& g, ValueId x, int64_t filters, const Window& window,
                               int64_t groups = 1) {
  Extents extents = {filters};
  for (const WindowAxis& along : window) extents.push_back(along.size);
  extents.push_back(g.shape(x).back().value() / groups);
  return g.add(ConvTranspose{window, groups}, {x, g.random(extents)});
}

// A stem, a strided stage, a transposed convolution and a skip connection, with norms.
inline GraphBuilder small_unet(bool is_dynamic) {
  GraphBuilder g;
  const Shape shape = is_dynamic
                          ? Shape{g.symbol("n"), 1, g.symbol("d"), g.symbol("h"), g.symbol("w")}
                          : Shape{2, 1, 4, 10, 12};
  const ValueId skip =
      normed(g, biased(g, g.conv(g.channels_last(g.input(shape)), 8, window_of({3, 3, 3}, 1, 1))));
  const ValueId low = normed(g, g.conv(skip, 16, window_of({3, 3, 3}, 2, 1)), 4);
  const ValueId both =
      g.add(Concat{4}, {transposed_conv(g, low, 8, window_of({2, 2, 2}, 2)), skip});
  const ValueId high = normed(g, g.conv(both, 8, window_of({3, 3, 3}, 1, 1)));
  g.output(g.channels_first(biased(g, g.conv(high, 3, window_of({1, 1, 1})))));
  return g;
}

}  // namespace cuboid::test
