#include <gmock/gmock.h>

#include "passes/optimised.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using testing::HasSubstr;

class Fusion : public testing::Test {
 protected:
  std::string result(const std::vector<ValueId>& values, const Extents& symbols = {}) {
    GraphBuilder copy = g;
    for (const ValueId value : values) copy.output(value);
    return optimised(copy, symbols);
  }
  ValueId conv(ValueId from) { return g.conv(from, 4, window_of({1})); }
  ValueId batch_norm(ValueId from) {
    return per_channel(g, kAdd, per_channel(g, kDiv, per_channel(g, kSub, from, 2), 2), 2);
  }
  ValueId negated(ValueId from, const Origin& origin) {
    Expr expr;
    expr.apply(kNeg, expr.operand(0, DType::kF32));
    return g.add(Map{expr}, {from}, origin);
  }

  GraphBuilder g;
  ValueId x = g.input({2, 5, 4});
};

TEST_F(Fusion, BiasAndBatchNormLeaveOneAdd) {
  EXPECT_EQ(result({batch_norm(per_channel(g, kAdd, conv(x), 2))}),
            "Conv{size=[1]} then add($0, $1)");
  EXPECT_EQ(
      result({batch_norm(g.add(ConvTranspose{window_of({2}, 2), 2}, {x, g.random({6, 2, 2})}))}),
      "ConvTranspose{size=[2] stride=[2] groups=2} then add($0, $1)");
  EXPECT_EQ(result({g.map(kMul, {conv(x), g.scalar(3, 3)})}), "Conv{size=[1]}");
}

TEST_F(Fusion, OtherScalesStayOutOfTheWeights) {
  const ValueId y = conv(x);
  EXPECT_EQ(result({per_channel(g, kMul, y, 1)}), "Conv{size=[1]} then mul($0, $1)");
  EXPECT_EQ(result({per_channel(g, kMul, y, 2), y}), "Conv{size=[1]}\nMap{mul($0, $1)}");
  EXPECT_EQ(result({per_channel(g, kMul, g.relu(y), 2)}),
            "Conv{size=[1]} then mul(max($0, 0), $1)");
  EXPECT_EQ(result({g.map(kDiv, {y, g.scalar(0, 3)})}), "Conv{size=[1]} then div($0, 0)");
  EXPECT_EQ(result({g.map(kMul, {y, y})}), "Conv{size=[1]} then mul($0, $0)");
  EXPECT_EQ(result({per_channel(g, kMul, g.add(Conv{window_of({1})}, {x, g.input({4, 1, 4})}), 2)}),
            "Conv{size=[1]} then mul($0, $1)");
  EXPECT_THAT(result({conv(batch_norm(x))}), testing::StartsWith("Map"));
}

TEST_F(Fusion, ANormTakesItsPerChannelScaleAndBias) {
  const std::string apply = "\nMap{add(mul($0, $1), $2)}";
  EXPECT_EQ(result({batch_norm(g.add(Norm{{1}}, {x}))}),
            "NormCoefficients{axes=[1] channel_axis=2 epsilon=1e-05}" + apply);
  EXPECT_EQ(result({g.add(Norm{{1}, 2, 2}, {x})}),
            "NormCoefficients{axes=[1] channel_axis=2 group_size=2 epsilon=1e-05}" + apply);
}

TEST_F(Fusion, OtherScalesStayOutOfANorm) {
  const std::string scaled = "Map{mul(add(mul($0, $1), $2), $3)}";
  EXPECT_THAT(result({per_channel(g, kMul, g.add(Norm{{1}}, {x}), 1)}), HasSubstr(scaled));
  EXPECT_THAT(result({per_channel(g, kMul, g.add(Norm{{1}, 2}, {x}), 0)}), HasSubstr(scaled));
  const ValueId shared = g.add(Norm{{1}, 2}, {x});
  EXPECT_THAT(result({per_channel(g, kMul, shared, 2), shared}), HasSubstr("Map{mul($0, $1)}"));
}

TEST_F(Fusion, ANormTakesAnyNumberOfChannels) {
  const ValueId y = g.add(Norm{{1}, 2}, {g.input({2, 5, g.symbol("channels")})});
  EXPECT_THAT(result({y}, {3}), HasSubstr("Expand{[channels]}"));
}

TEST_F(Fusion, DiamondsCloseIntoOneMap) {
  const ValueId y = per_channel(g, kAdd, conv(x), 2);
  EXPECT_EQ(result({g.map(kMul, {y, g.map(kSigmoid, {y})})}),
            "Conv{size=[1]} then t0 = add($0, $1); mul(t0, sigmoid(t0))");
  const ValueId bell = g.map(kErf, {g.map(kDiv, {y, g.scalar(1.5, 3)})});
  const ValueId gelu = g.map(kMul, {y, g.map(kAdd, {bell, g.scalar(1, 3)})});
  EXPECT_EQ(result({gelu}),
            "Conv{size=[1]} then t0 = add($0, $1); mul(t0, add(erf(div(t0, 1.5)), 1))");
}

TEST_F(Fusion, AMapWithAnotherReaderStays) {
  const ValueId y = g.relu(x);
  EXPECT_EQ(result({g.map(kExp, {y}), y}), "Map{max($0, 0)}\nMap{exp($0)}");
}

TEST_F(Fusion, ASmallCostlyMapIsNotRepeated) {
  const ValueId small = g.input({2, 1, 4});
  EXPECT_EQ(result({g.map(kMul, {x, g.map(kSigmoid, {small})})}),
            "Map{sigmoid($0)}\nMap{mul($0, $1)}");
  EXPECT_EQ(result({g.map(kMul, {x, g.map(kNeg, {small})})}), "Map{mul($1, neg($0))}");
  EXPECT_EQ(result({g.map(kMul, {x, g.map(kAdd, {conv(small), g.scalar(1, 3)})})}),
            "Conv{size=[1]} then add($0, 1)\nMap{mul($0, $1)}");
}

TEST_F(Fusion, MapsStayBounded) {
  ValueId sum = x;
  for (int i = 0; i < 20; ++i) sum = g.map(kAdd, {sum, g.input({2, 5, 4})});
  for (int i = 0; i < 200; ++i) sum = g.map(kSin, {sum});
  g.output(sum);
  const Graph fused = checked_optimise(g);
  EXPECT_LT(fused.nodes().size(), 30);
  for (const Node& node : fused.nodes()) {
    EXPECT_LE(node.inputs.size(), 8);
    EXPECT_TRUE(node.as<Map>() == nullptr || node.as<Map>()->expr.code.size() <= 64);
  }
}

TEST_F(Fusion, AResidualJoinsTheLaterLayer) {
  const ValueId shortcut = conv(x);
  const ValueId body = g.conv(x, 4, window_of({3}, 1, 1));
  EXPECT_EQ(result({g.relu(g.map(kAdd, {shortcut, body}))}),
            "Conv{size=[1]}\nConv{size=[3] pad=[1]} then max(add($1, $0), 0)");
}

TEST_F(Fusion, AResidualJoinsWhenARequirementMakesTheShapesEqual) {
  const ValueId skip = g.input({1, g.symbol("depth"), 4});
  const ValueId down = g.conv(skip, 4, window_of({2}, 2));
  const ValueId up = g.add(ConvTranspose{window_of({2}, 2)}, {down, g.random({4, 2, 4})});
  EXPECT_THAT(result({g.map(kAdd, {up, skip})}, {6}), testing::EndsWith("then add($0, $1)"));
}

TEST_F(Fusion, PoolsResizesAndProductsTakeEpilogues) {
  const auto fused = testing::EndsWith("then max($0, 0)");
  EXPECT_THAT(result({g.relu(g.add(Pool{.window = window_of({2})}, {x}))}), fused);
  EXPECT_THAT(result({g.relu(g.add(Resize{.axes = {{1, 10}}}, {x}))}), fused);
  EXPECT_THAT(result({g.relu(g.add(MatMul{}, {x, g.input({2, 4, 3})}))}), fused);
}

TEST_F(Fusion, AnEpilogueKeepsItsLayersShapeAndType) {
  const auto apart = testing::Not(HasSubstr("then"));
  EXPECT_THAT(result({g.map(kAdd, {conv(g.input({2, 1, 4})), x})}), apart);
  EXPECT_THAT(result({g.map(kLess, {conv(x), x})}), apart);
  EXPECT_THAT(result({g.relu(conv(g.input({2, 5, 4}, DType::kF64)))}), apart);
  EXPECT_THAT(result({g.relu(g.add(Softmax{1}, {x}))}), apart);
}

TEST_F(Fusion, AMapPassesAReshapeToReachItsLayer) {
  const ValueId rows = g.reshape(conv(x), {10, 4});
  EXPECT_EQ(result({per_channel(g, kAdd, rows, 1)}),
            "Conv{size=[1]} then add($0, $1)\nReshape{[10,4]}");
  EXPECT_EQ(result({g.map(kMul, {rows, g.map(kSigmoid, {rows})})}),
            "Conv{size=[1]} then mul($0, sigmoid($0))\nReshape{[10,4]}");
  EXPECT_EQ(result({per_channel(g, kAdd, rows, 0)}),
            "Conv{size=[1]}\nReshape{[10,4]}\nMap{add($0, $1)}");
  // An axis of the same extent, but in another place.
  EXPECT_THAT(result({per_channel(g, kAdd, g.reshape(conv(x), {4, 10}), 0)}), HasSubstr("Map"));
}

TEST_F(Fusion, NamesMergeButPrecisionsDoNot) {
  const ValueId y = g.add(Conv{window_of({1})}, {x, g.input({4, 1, 4})}, {{"conv"}});
  const ValueId second = negated(negated(y, {{"first"}}), {{"second"}});
  EXPECT_EQ(result({negated(second, {{"exact"}, Precision::kFp32})}),
            "Conv{size=[1]} then neg(neg($0))\nMap{neg($0)}");
  EXPECT_EQ(result({negated(conv(x), {{"exact"}, Precision::kFp32})}),
            "Conv{size=[1]}\nMap{neg($0)}");
  g.output(second);
  EXPECT_EQ(checked_optimise(g).nodes().back().origin.to_text(), "conv + first + second");
}

}  // namespace
}  // namespace cuboid::test
