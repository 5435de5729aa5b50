// What decoders of videos and volumes spell in costly ways.
#include <gtest/gtest.h>

#include "passes/optimised.hpp"

namespace cuboid::test {
namespace {

ValueId part(GraphBuilder& g, ValueId x, int axis, int64_t start, int64_t count) {
  Slice slice;
  for (const Dim& extent : g.shape(x)) slice.ranges.push_back({0, extent});
  slice.ranges[axis] = {start, count};
  return g.add(slice, {x});
}

// Three pieces of four rows, each convolved with `overlap` rows of its neighbours.
GraphBuilder conv_in_pieces(const WindowAxis& along, int64_t overlap, bool shares_weights = true) {
  GraphBuilder g;
  const ValueId x = g.input({1, 2, 12, 3});
  ValueId weights = g.random({4, 1, along.size, 3});
  std::vector<ValueId> pieces;
  for (int64_t start = 0; start < 12; start += 4) {
    const int64_t first = std::max<int64_t>(start - overlap, 0);
    const int64_t end = std::min<int64_t>(start + 4 + overlap, 12);
    if (!shares_weights) weights = g.random({4, 1, along.size, 3});
    const ValueId y = g.add(Conv{{{}, along}}, {part(g, x, 2, first, end - first), weights});
    pieces.push_back(part(g, g.channels_first(g.relu(y)), 3, start - first, 4));
  }
  g.output(g.add(Concat{3}, pieces));
  return g;
}

bool is_joined(const Graph& graph) {
  return optimised_ops(graph).find("Concat") == std::string::npos;
}

TEST(Splits, OfAConvolutionAreRejoinedIfTheyOverlapEnough) {
  const WindowAxis even = {.size = 3, .pad_before = 1, .pad_after = 1};
  EXPECT_EQ(optimised_ops(conv_in_pieces(even, 1)), "Conv+ Transpose");
  EXPECT_TRUE(is_joined(conv_in_pieces(even, 3)));
  EXPECT_FALSE(is_joined(conv_in_pieces(even, 0)));
  EXPECT_FALSE(is_joined(conv_in_pieces(even, 1, false)));
  for (const WindowAxis& uneven :
       {WindowAxis{.size = 3, .pad_before = 2}, WindowAxis{.size = 3, .pad_after = 2},
        WindowAxis{.size = 3, .dilation = 2, .pad_before = 2, .pad_after = 2}}) {
    EXPECT_FALSE(is_joined(conv_in_pieces(uneven, 1)));
    EXPECT_TRUE(is_joined(conv_in_pieces(uneven, 2)));
  }
}

GraphBuilder norm_in_pieces(const std::vector<int>& axes, const Extents& order) {
  GraphBuilder g;
  const ValueId groups = g.reshape(g.input({2, 6, 4, 5}), {2, 3, 2, 4, 5});
  std::vector<ValueId> pieces;
  for (const int64_t group : order)
    pieces.push_back(g.add(Norm{.axes = axes}, {part(g, groups, 1, group, 1)}));
  g.output(g.reshape(g.add(Concat{1}, pieces), {2, 6, 4, 5}));
  return g;
}

TEST(Splits, OfANormBecomeAGroupNorm) {
  EXPECT_NE(optimised(norm_in_pieces({2, 3, 4}, {0, 1, 2})).find("group_size=2"),
            std::string::npos);
  EXPECT_FALSE(is_joined(norm_in_pieces({1, 2, 3, 4}, {0, 1, 2})));
  EXPECT_FALSE(is_joined(norm_in_pieces({2, 3, 4}, {1, 0, 2})));
}

ValueId stretched(GraphBuilder& g, ValueId x, const Dim& frames, const Dim& width) {
  return g.add(Resize{.axes = {{.axis = 1, .extent = frames}, {.axis = 2, .extent = width}},
                      .coordinates = Resize::Coordinates::kAsymmetric,
                      .rounding = Resize::Rounding::kFloor},
               {x});
}

std::string modulated(GraphBuilder& g, ValueId x, ValueId z, const Window& window = Window(2)) {
  const ValueId scale = per_channel(g, ScalarOp::kAdd, g.conv(z, 4, window), 3);
  g.output(g.map(ScalarOp::kAdd, {g.map(ScalarOp::kMul, {x, scale}), g.conv(z, 4, window)}));
  return optimised(g);
}

TEST(Modulations, AreComputedBeforeTheyAreRepeated) {
  const auto resizes = [](int64_t width, const Window& window) {
    GraphBuilder g;
    const ValueId x = g.input({2, 4, width, 4});
    return modulated(g, x, stretched(g, g.input({2, 2, 3, 5}), 4, width), window).find("Resize") !=
           std::string::npos;
  };
  EXPECT_FALSE(resizes(12, Window(2)));
  EXPECT_TRUE(resizes(10, Window(2)));
  EXPECT_TRUE(resizes(12, window_of({3, 3}, 1, 1)));
}

TEST(Modulations, MayRepeatAllFramesButTheFirst) {
  GraphBuilder g;
  const ValueId x = g.input({1, 5, 12, 4});
  const ValueId z = g.input({1, 3, 3, 5});
  const ValueId both = g.add(Concat{1}, {stretched(g, part(g, z, 1, 0, 1), 1, 12),
                                         stretched(g, part(g, z, 1, 1, 2), 4, 12)});
  EXPECT_EQ(modulated(g, x, both).find("axis2"), std::string::npos);
}

}  // namespace
}  // namespace cuboid::test
