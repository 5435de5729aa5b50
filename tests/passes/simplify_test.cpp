#include <gmock/gmock.h>

#include <cmath>

#include "passes/optimised.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

class Simplify : public testing::Test {
 protected:
  std::string result(ValueId value, const Extents& symbols = {}, double tolerance = 2e-5) {
    GraphBuilder copy = g;
    copy.output(value);
    return optimised(copy, symbols, tolerance);
  }
  ValueId pad(ValueId x, const Shape& before, const Shape& after, double fill = 0) {
    return g.add(Pad{.before = before, .after = after}, {x, g.scalar(fill)});
  }

  GraphBuilder g;
};

TEST_F(Simplify, IdleMovementGoes) {
  ValueId x = g.input({2, 3});
  x = g.reshape(g.reshape(x, {6}), {2, 3});
  x = g.transpose(g.transpose(x, {1, 0}), {1, 0});
  x = g.add(Slice{{{0, 2}, {0, 3}}}, {pad(x, {0, 0}, {0, 0})});
  x = g.add(Concat{1}, {g.add(Expand{{2, 3}}, {x}), g.random({2, 0})});
  EXPECT_EQ(result(x), "");
  EXPECT_EQ(result(g.add(Slice{{{0, 2}, {2, 3, -1}}}, {x})),
            "Slice{start=[0,2] count=[2,3] step=[1,-1]}");
}

TEST_F(Simplify, NeighboursOfAKindMerge) {
  const ValueId x = g.input({9});
  EXPECT_EQ(result(g.add(Slice{{{1, 2, 2}}}, {g.add(Slice{{{8, 4, -2}}}, {x})})),
            "Slice{start=[6] count=[2] step=[-4]}");
  EXPECT_EQ(result(pad(pad(x, {1}, {0}), {1}, {3})), "Pad{constant before=[2] after=[3]}");
  EXPECT_EQ(result(pad(pad(x, {1}, {0}, 5), {0}, {3})),
            "Pad{constant before=[1]}\nPad{constant after=[3]}");
}

TEST_F(Simplify, ATransposeOfUnitAxesIsAReshape) {
  EXPECT_EQ(result(g.transpose(g.input({2, 1, 3}), {1, 0, 2})), "Reshape{[1,2,3]}");
  EXPECT_EQ(result(g.transpose(g.input({2, 1, 3}), {1, 2, 0})), "Transpose{[1,2,0]}");
}

TEST_F(Simplify, ConstantsFoldUnlessTheyBlowUpOrDependOnAShape) {
  const Dim n = g.symbol("n");
  g.input({n});
  const ValueId table = g.random({8});
  EXPECT_EQ(result(g.add(TopK{0, 3}, {g.relu(table)}) + 1, {3}), "");
  EXPECT_EQ(result(g.add(Slice{{{n, 1}}}, {table}), {3}), "Slice{start=[n] count=[1]}");
  EXPECT_EQ(result(g.add(DimValues{{1}, {n}}, {}), {3}), "DimValues{[n]}");

  g.output(g.add(Expand{{1 << 20, 1 << 20}}, {g.scalar(1, 2)}));
  EXPECT_THAT(to_text(passes::optimise(g)), testing::HasSubstr("Expand"));
}

TEST_F(Simplify, AFailedFoldNamesItsNode) {
  g.output(g.add(Gather{0}, {g.random({3}), g.add_constant(int64s({1}, {5}))}, {{"lookup"}}));
  EXPECT_THAT(error_of([&] { passes::optimise(g); }), testing::HasSubstr("\"lookup\""));
}

TEST_F(Simplify, AnExpandBeforeAMapIsBroadcasting) {
  const ValueId wide = g.add(Expand{{4, 3}}, {g.input({1, 3})});
  EXPECT_EQ(result(g.map(kAdd, {wide, g.input({4, 3})})), "Map{add($0, $1)}");
  EXPECT_EQ(result(g.relu(wide)), "Map{max($0, 0)}\nExpand{[4,3]}");
  const ValueId one = g.add(Expand{{1, 3}}, {g.input({g.symbol("n"), 3})});
  EXPECT_EQ(result(g.map(kAdd, {one, g.input({4, 3})}), {1}), "Expand{[1,3]}\nMap{add($0, $1)}");
}

TEST_F(Simplify, MapsLoseConstantWork) {
  const ValueId x = g.input({2, 3});
  EXPECT_EQ(result(g.map(kPow, {x, g.scalar(2, 2)})), "Map{mul($0, $0)}");
  EXPECT_EQ(result(g.cast(x, DType::kF32)), "");

  Expr expr;
  const int root = expr.apply(kSqrt, expr.operand(1, DType::kF32));
  expr.apply(kDiv, expr.operand(0, DType::kF32), root);
  EXPECT_EQ(result(g.add(Map{expr}, {x, g.random({1, 3}, 1, 2)})), "Map{div($0, $1)}");
}

TEST_F(Simplify, AnUnreadOperandStillGivesItsShape) {
  Expr first;
  first.operand(0, DType::kF32);
  const ValueId stretched = g.add(Map{first}, {g.input({1, 3}), g.input({2, 1})});
  EXPECT_EQ(result(stretched), "Map{$0}");
  EXPECT_EQ(result(g.relu(stretched)), "Map{$0}\nMap{max($0, 0)}");
}

TEST_F(Simplify, OnlyTrueRepeatsAreShared) {
  const ValueId x = g.input({2, 3});
  const auto count = [&](ValueId a, ValueId b) {
    GraphBuilder copy = g;
    copy.output(a);
    copy.output(b);
    return optimised_ops(copy);
  };
  EXPECT_EQ(count(g.add(Softmax{1}, {x}), g.add(Softmax{1}, {x})), "Softmax");
  EXPECT_EQ(count(g.add(Softmax{1}, {x}), g.add(Softmax{0}, {x})), "Softmax Softmax");
  EXPECT_EQ(count(g.add(Softmax{1}, {x}), g.add(Softmax{1}, {x}, {{}, Precision::kFp32})),
            "Softmax Softmax");
  EXPECT_EQ(count(g.map(kDiv, {x, g.scalar(0, 2)}), g.map(kDiv, {x, g.scalar(-0.0, 2)})),
            "Map Map");
}

TEST_F(Simplify, QuantizationBecomesOneExactMap) {
  const ValueId scale = g.scalar(0.005, 1);
  const ValueId zero_point = g.scalar(3, 1, DType::kI8);
  const ValueId levels = g.add(Quantize{}, {g.input({200}), scale, zero_point});
  EXPECT_EQ(result(g.add(Dequantize{}, {levels, scale, zero_point}), {}, 0),
            "Map{mul(sub(float32(int8(min(max(add(round(div($0, 0.005)), 3), -128), 127))), 3), "
            "0.005)}");
}

TEST_F(Simplify, HalvesRemainOnlyAtTheEdges) {
  const ValueId y = g.relu(torch_conv(g, g.input({2, 3, 5}, DType::kF16), 4, 3));
  EXPECT_EQ(result(y, {}, 2e-3),
            "Map{float32($0)}\nTranspose{[0,2,1]}\nConv{size=[3]} then max(add($0, $1), 0)\n"
            "Transpose{[0,2,1]}\nMap{float16($0)}");
}

TEST_F(Simplify, AnExplicitCastToHalfStillRounds) {
  const ValueId half = g.reshape(g.cast(g.input({2, 3}), DType::kBF16), {6});
  EXPECT_EQ(result(g.cast(half, DType::kF32), {}, 0), "Map{float32(bfloat16($0))}\nReshape{[6]}");
}

TEST_F(Simplify, ZeroPadsOfSpatialAxesFoldIntoEveryReader) {
  const ValueId padded = pad(g.input({2, 7, 3}), {0, 1, 0}, {0, 2, 0});
  g.output(g.conv(padded, 4, window_of({3}, 2, 1)));
  g.output(g.add(Pool{Pool::Kind::kMax, window_of({3})}, {padded}));
  g.output(g.add(Pool{Pool::Kind::kMean, window_of({3}, 1, 1), false, true}, {padded}));
  EXPECT_EQ(optimised(g),
            "Conv{size=[3] stride=[2] pad_before=[2] pad_after=[3]}\n"
            "Pool{max size=[3] pad_before=[1] pad_after=[2] pads_are_zeros}\n"
            "Pool{mean size=[3] pad_before=[2] pad_after=[3] pads_are_zeros}");
}

TEST_F(Simplify, OtherPadsStay) {
  const ValueId x = g.input({2, 6, 3});
  const auto stays = testing::StartsWith("Pad");
  const Window window = window_of({2}, 2);
  const ValueId zeros = pad(x, {0, 0, 0}, {0, 1, 0});
  EXPECT_THAT(result(g.conv(pad(x, {0, 1, 0}, {0, 0, 0}, 1), 4, window)), stays);
  EXPECT_THAT(result(g.conv(pad(x, {0, 0, 1}, {0, 0, 0}), 4, window)), stays);
  EXPECT_THAT(result(g.conv(pad(x, {0, 0, 0}, {1, 0, 0}), 4, window)), stays);
  EXPECT_THAT(result(g.conv(g.add(Pad{Pad::Mode::kEdge, {0, 1, 0}, {0, 0, 0}}, {x}), 4, window)),
              stays);
  EXPECT_THAT(result(g.add(Pool{Pool::Kind::kMax, window_of({3}, 1, 1)}, {zeros})), stays);
  EXPECT_THAT(result(g.add(Pool{Pool::Kind::kMean, window_of({3}, 1, 1)}, {zeros})), stays);
  EXPECT_THAT(result(g.add(Pool{Pool::Kind::kMax, window, true}, {zeros})), stays);
  EXPECT_THAT(result(g.add(ConvTranspose{window}, {zeros, g.random({4, 2, 3})})), stays);
}

TEST_F(Simplify, APadOfMinusInfinityIsAMaxPoolsOwn) {
  const ValueId padded = pad(g.input({2, 6, 3}), {0, 0, 0}, {0, 2, 0}, -HUGE_VAL);
  EXPECT_EQ(result(g.add(Pool{.window = window_of({3})}, {padded})),
            "Pool{max size=[3] pad_after=[2]}");
  EXPECT_THAT(result(g.add(Pool{.window = window_of({2})}, {padded})), testing::StartsWith("Pad"));
  EXPECT_THAT(result(g.add(Pool{Pool::Kind::kMean, window_of({3})}, {padded})),
              testing::StartsWith("Pad"));
}

TEST_F(Simplify, APoolOverWholeAxesIsAReduce) {
  const ValueId x = g.input({2, 3, 5, 4});
  const auto mean = [&](Window window) {
    return g.add(Pool{Pool::Kind::kMean, std::move(window)}, {x});
  };
  EXPECT_EQ(result(mean(window_of({3, 5}))), "Reduce{mean axes=[1,2]}");
  EXPECT_EQ(result(mean(window_of({1, 5}))), "Reduce{mean axes=[2]}");
  EXPECT_EQ(result(mean(window_of({1, 1}))), "");
  EXPECT_EQ(result(mean(window_of({3, 4}, 4))), "Pool{mean size=[3,4] stride=[4,4]}");
  EXPECT_EQ(result(mean(window_of({3, 5}, 1, 1))), "Pool{mean size=[3,5] pad=[1,1]}");
}

TEST_F(Simplify, AMatMulByAConstantMatrixIsAConv) {
  EXPECT_EQ(result(g.add(MatMul{}, {g.input({2, 3}), g.random({3, 5})})), "Conv{size=[]}");
  const ValueId tokens = g.input({2, 4, 3});
  EXPECT_EQ(result(g.add(MatMul{}, {tokens, g.random({1, 3, 5})})), "Conv{size=[1]}");
  EXPECT_EQ(result(g.add(MatMul{}, {tokens, g.random({2, 3, 5})})), "MatMul");
  EXPECT_EQ(result(g.add(MatMul{}, {tokens, g.input({1, 3, 5})})), "MatMul");
  EXPECT_EQ(
      result(g.add(MatMul{}, {g.input({2, 3}, DType::kI32), g.random({3, 5}, 0, 9, DType::kI32)})),
      "MatMul");
}

TEST_F(Simplify, TheRewriteLimitStopsOnlyOptionalPasses) {
  g.output(g.relu(g.add(Norm{{2}, 1}, {torch_conv(g, g.input({2, 3, 5}), 4, 3)})));
  const size_t least = checked_optimise(g).nodes().size();
  EXPECT_GT(checked_optimise(g, {}, 2e-5, {.rewrite_limit = 0}).nodes().size(), least);
  for (int64_t limit = 1; limit < 12; ++limit)
    checked_optimise(g, {}, 2e-5, {.rewrite_limit = limit});

  std::vector<std::string> names;
  passes::optimise(
      g, {.after_pass = [&](std::string_view name, const Graph&) { names.emplace_back(name); }});
  EXPECT_THAT(names, testing::Contains("sink_transposes"));
}

TEST_F(Simplify, ALongChainNeedsNoDeepRecursion) {
  ValueId x = g.input({2, 3});
  for (int i = 0; i < 25000; ++i) x = g.map(kNeg, {g.transpose(x, {1, 0})});
  g.output(x);
  EXPECT_LT(passes::optimise(g).nodes().size(), 1000);
}

}  // namespace
}  // namespace cuboid::test
