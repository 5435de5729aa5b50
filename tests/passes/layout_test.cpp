#include <gmock/gmock.h>

#include "passes/optimised.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

class Layouts : public testing::Test {
 protected:
  std::string result(ValueId value, const Extents& symbols = {}) {
    GraphBuilder copy = g;
    copy.output(value);
    return optimised_ops(copy, symbols);
  }
  ValueId conv(ValueId x, int64_t filters = 4) { return torch_conv(g, x, filters, 3, 1); }
  ValueId linear(ValueId x, int64_t features) {
    const ValueId matrix = g.random({g.shape(x)[1].value(), features});
    return per_channel(g, kAdd, g.add(MatMul{}, {x, matrix}), 1);
  }

  GraphBuilder g;
  ValueId image = g.input({2, 3, 5, 6});
};

TEST_F(Layouts, TransposesSinkThroughEveryOpThatHasNoLayout) {
  const ValueId x = conv(image);
  const ValueId indices = g.random({1, 1, 7, 1}, 0, 5, DType::kI64);
  const std::vector<std::pair<Op, std::vector<ValueId>>> ops = {
      {Concat{1}, {x, x}},
      {Slice{{{0, 2}, {1, 3}, {4, 3, -1}, {0, 3, 2}}}, {x}},
      {Pad{Pad::Mode::kReflect, {0, 1, 2, 0}, {0, 0, 1, 3}}, {x}},
      {Reduce{.axes = {2}}, {x}},
      {Softmax{1}, {x}},
      {Resize{{{1, 6}, {3, 9}}, Interpolation::kLinear}, {x}},
      {Cumulate{.axis = 3}, {x}},
      {TopK{1, 2}, {x}},
      {Gather{2}, {x, indices}},
      {Scatter{2}, {x, indices, g.random({2, 4, 7, 6})}},
  };
  for (const auto& [op, inputs] : ops) {
    EXPECT_EQ(result(conv(g.add(op, inputs))),
              "Transpose Conv+ " + std::string(name_of(op)) + " Conv+ Transpose");
  }
  EXPECT_EQ(result(g.add(ArgReduce{1}, {x})), "Transpose Conv+ ArgReduce Reshape");
  EXPECT_EQ(result(g.add(TopK{1, 2}, {x}) + 1), "Transpose Conv+ TopK Transpose");
  const ValueId mean = g.add(Reduce{.axes = {2}}, {x});
  EXPECT_EQ(result(conv(g.add(Expand{{2, 4, 3, 6}}, {mean}))),
            "Transpose Conv+ Reduce Expand Conv+ Transpose");
}

TEST_F(Layouts, AnInputIsTransposedOnce) {
  const ValueId padded =
      g.add(Pad{.before = {0, 0, 1, 0}, .after = {0, 0, 0, 1}}, {image, g.scalar(0)});
  EXPECT_EQ(result(conv(padded)), "Transpose Conv+ Transpose");
  const ValueId normed = g.add(Norm{{2, 3}, 1}, {image});
  EXPECT_EQ(result(g.map(kAdd, {conv(normed, 3), image})),
            "Transpose NormCoefficients Map Conv+ Transpose");
  EXPECT_EQ(result(conv(g.add(Concat{1}, {conv(image), image}))),
            "Transpose Conv+ Concat Conv+ Transpose");
}

TEST_F(Layouts, AnInputThatIsCutDownIsTransposedAfterwards) {
  EXPECT_EQ(result(conv(g.add(Slice{{{0, 2}, {0, 3}, {0, 3, 2}, {0, 6}}}, {image}))),
            "Slice Transpose Conv+ Transpose");
}

TEST_F(Layouts, ATrueTransposeWaitsForTheEpilogue) {
  EXPECT_EQ(result(conv(g.relu(g.transpose(conv(image), {0, 2, 1, 3})))),
            "Transpose Conv+ Transpose Conv+ Transpose");
}

TEST_F(Layouts, SqueezeExciteMovesNothing) {
  const Dim batch = g.symbol("batch");
  const ValueId x = conv(g.input({batch, 3, g.symbol("height"), 6}));
  const ValueId mean = g.reshape(g.add(Reduce{Reduce::Kind::kMean, {2, 3}}, {x}), {batch, 4});
  const ValueId logits = g.reshape(linear(g.relu(linear(mean, 2)), 4), {batch, 4, 1, 1});
  EXPECT_EQ(result(conv(g.map(kMul, {x, g.map(kSigmoid, {logits})})), {2, 5}),
            "Transpose Conv+ Reduce Reshape Conv+ Conv+ Reshape Map Conv+ Transpose");
}

TEST_F(Layouts, AFlattenPermutesTheWeights) {
  const ValueId x = conv(image);
  EXPECT_EQ(result(linear(g.reshape(x, {2, 120}), 7)), "Transpose Conv+ Reshape Conv+");
  EXPECT_EQ(result(linear(g.reshape(x, {4, 60}), 7)), "Transpose Conv+ Transpose Reshape Conv+");
  EXPECT_EQ(result(g.add(MatMul{}, {g.reshape(x, {2, 120}), g.input({120, 7})})),
            "Transpose Conv+ Transpose Reshape MatMul");
}

TEST_F(Layouts, PatchesBecomeTokensWithoutMoving) {
  EXPECT_EQ(result(g.transpose(g.reshape(conv(image), {2, 4, 30}), {0, 2, 1})),
            "Transpose Conv+ Reshape");
}

TEST_F(Layouts, APixelShuffleMovesOnce) {
  const ValueId split = g.reshape(conv(image, 8), {2, 2, 2, 2, 5, 6});
  EXPECT_EQ(result(conv(g.reshape(g.transpose(split, {0, 1, 4, 2, 5, 3}), {2, 2, 10, 12}))),
            "Transpose Conv+ Reshape Transpose Reshape Conv+ Transpose");
}

TEST_F(Layouts, PyTorchsGroupNormIsOneNorm) {
  const Dim batch = g.symbol("batch");
  const ValueId x = conv(g.input({batch, 3, g.symbol("height"), 5}), 6);
  const Shape shape = g.shape(x);
  ValueId y = g.reshape(x, {batch, 2, floor_div(element_count(shape), batch * 2)});
  y = per_channel(g, kMul, g.add(Norm{{2}, 1}, {y}), 1);
  y = per_channel(g, kAdd, per_channel(g, kMul, g.reshape(y, shape), 1), 1);
  g.output(g.relu(y));
  EXPECT_EQ(optimised(g, {2, 4}),
            "Transpose{[0,2,3,1]}\n"
            "Conv{size=[3,3] pad=[1,1]} then add($0, $1)\n"
            "NormCoefficients{axes=[1,2] channel_axis=3 group_size=3 epsilon=1e-05}\n"
            "Map{max(add(mul($0, $1), $2), 0)}\n"
            "Transpose{[0,3,1,2]}");
}

TEST_F(Layouts, ANormThatIsNotOverWholeChannelsIsNoGroupNorm) {
  const ValueId x = g.input({2, 4, 6});
  const auto normed = [&](Shape grouped, std::vector<int> axes) {
    return g.reshape(g.add(Norm{std::move(axes)}, {g.reshape(x, std::move(grouped))}), {2, 4, 6});
  };
  EXPECT_EQ(result(normed({2, 2, 12}, {2})), "NormCoefficients Map");
  for (const ValueId y : {normed({2, 3, 8}, {2}), normed({4, 2, 6}, {2})})
    EXPECT_EQ(result(y), "Reshape RowNorm Reshape");
  EXPECT_EQ(result(normed({2, 2, 12}, {1})), "Reshape NormCoefficients Map Reshape");
}

}  // namespace
}  // namespace cuboid::test
