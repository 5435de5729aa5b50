// Scales are powers of two, so the reference's float64 sums are those of integers, and every result
// must be equal.
#include "cpu/integers.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "cpu/simd/integer_winograd.hpp"
#include "harness.hpp"
#include "passes/levels.hpp"
#include "reference/evaluate.hpp"
#include "support/quantised_graph.hpp"
#include "support/random_network.hpp"

namespace cuboid::test {
namespace {

using enum DType;
using testing::Contains;
using testing::ElementsAre;

// Gives the layers' tactics.
std::vector<std::string> expect_equal(const QuantisedGraph& g, double tolerance = 0) {
  const std::vector<Tensor> expected = reference::evaluate(g, g.data);
  std::vector<std::string> tactics;
  for_each_instruction_set([&] {
    if (!cpu::multiplies_integers()) return;
    const Graph graph =
        passes::optimise(passes::with_early_quantising(g), {.fewest_integer_channels = 1});
    for (const int threads : {1, 3}) {
      const auto program = cpu::create_program(graph, {.threads = threads});
      EXPECT_EQ(
          difference(run_guarded(graph, *program->create_executor(), g.data), expected, tolerance),
          "")
          << to_text(graph);
      tactics.clear();
      for (const LayerReport& layer : program->layers()) tactics.push_back(layer.tactic);
    }
  });
  return tactics;
}

class IntegerConvolution : public testing::Test {
 protected:
  void SetUp() override {
    if (!cpu::multiplies_integers()) GTEST_SKIP() << "this processor has no 8-bit dot product";
  }
};

TEST_F(IntegerConvolution, EqualsTheReferenceOnRandomLayers) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto between = [&](int64_t low, int64_t high) {
      return low + static_cast<int64_t>(random() % (high - low + 1));
    };
    Window window(between(0, 3));
    Extents extents = {between(1, 2)};
    for (WindowAxis& axis : window) {
      axis = {between(1, 3), between(1, 2), between(1, 2), between(0, 3), between(0, 2)};
      extents.push_back(axis.span() + between(0, 4));
    }
    extents.push_back(seed % 3 == 0 ? 4 * between(1, 4) : between(1, 19));
    const DType type = seed % 2 == 0 ? kU8 : kI8;
    const auto zero = static_cast<double>(lowest_of(type) + between(0, 255));
    QuantisedGraph g;
    const ValueId y =
        g.layer(g.dequantize(g.levels(extents, type), 0x1p-4, zero), between(1, 90), window);
    g.output(seed % 4 < 2 ? g.quantize(g.relu(y), 0x1p-5, zero, type) : y);
    EXPECT_THAT(expect_equal(g, seed % 4 < 2 ? 0 : 1e-7), ElementsAre("int8"));
  }
}

TEST_F(IntegerConvolution, ReadsNoPlaneOfAPadInDepth) {
  for (const DType type : {kU8, kI8}) {
    for (const WindowAxis& depth : {WindowAxis{3, 1, 1, 1, 1}, WindowAxis{2, 2, 2, 4, 3}}) {
      QuantisedGraph g;
      const ValueId x = g.dequantize(g.levels({2, 4, 5, 7, 16}, type), 0x1p-4, 9);
      g.output(g.quantize(g.layer(x, type == kU8 ? 70 : 8, {depth, {}, {}}), 0x1p-4, 3, type));
      EXPECT_THAT(expect_equal(g), ElementsAre("int8"));
    }
  }
}

TEST_F(IntegerConvolution, SumsBeyondFloat32StayExact) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({1, 9, 700}, kI8), 0x1p-4, -128);
  g.output(g.quantize(g.layer(x, 16, window_of({5}, 1, 2), 100), 8, 0, kU8));
  expect_equal(g);
}

// For the tactics that x86 alone has.
std::string winograd_or_plain() {
  return cpu::simd::integer_winograd() != nullptr ? "int8 Winograd" : "int8";
}

TEST_F(IntegerConvolution, WinogradIsExactAtOddSizesAndUnevenPads) {
  const Window uneven = {{3, 1, 1, 2, 0}, {3, 1, 1, 0, 0}, {3, 1, 1, 1, 2}};
  for (const auto& [type, filters] : {std::pair(kU8, 75), std::pair(kI8, 96)}) {
    QuantisedGraph g;
    const ValueId x =
        g.dequantize(g.levels({type == kU8 ? 2 : 1, 4, 23, 14, 134}, type), 0x1p-4, 37);
    g.output(g.quantize(g.layer(x, filters, uneven), 0x1p-3, 5, type));
    EXPECT_THAT(expect_equal(g), ElementsAre(winograd_or_plain()));
  }
}

// The most channels that it takes, with the largest sums that they can have.
TEST_F(IntegerConvolution, WinogradDoesNotOverflow) {
  for (const int64_t channels : {304, 320}) {
    QuantisedGraph g;
    const ValueId x = g.dequantize(g.levels({1, 12, 12, 12, channels}, kU8), 0x1p-4, 0);
    std::fill_n(g.data[0].mutable_data<uint8_t>(), g.data[0].count(), 255);
    g.output(g.layer(x, 32, window_of({3, 3, 3}, 1, 1), 127));
    EXPECT_THAT(expect_equal(g, 1e-6), ElementsAre(channels == 304 ? winograd_or_plain() : "int8"));
  }
}

TEST_F(IntegerConvolution, WinogradTakesTheStatisticsOfItsResult) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({2, 6, 10, 12, 64}, kU8), 0x1p-4, 100);
  g.output(g.add(Norm{.axes = {1, 2, 3}, .channel_axis = 4},
                 {g.layer(x, 72, window_of({3, 3, 3}, 1, 1))}));
  EXPECT_THAT(expect_equal(g, 1e-5), ElementsAre(winograd_or_plain(), "map"));
}

TEST_F(IntegerConvolution, ThreadsShareThePanelsOfAPointwiseLayer) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({1, 25, 64}, kU8), 0x1p-4, 7);
  g.output(g.quantize(g.layer(x, 260, window_of({1})), 0x1p-5, 3, kI8));
  g.output(g.quantize(g.map(ScalarOp::kAbs, {g.layer(x, 260, window_of({1}))}), 0x1p-5, 3, kI8));
  EXPECT_THAT(expect_equal(g), ElementsAre("int8", "int8, then map"));
}

// As ONNX Runtime writes it, with a pair on each side of the sum.
TEST_F(IntegerConvolution, AResidualBlockIsTwoLayers) {
  for (const DType type : {kU8, kI8}) {
    QuantisedGraph g;
    const auto paired = [&](ValueId x, double zero) {
      return g.dequantize(g.quantize(x, 0x1p-4, zero, type), 0x1p-4, zero);
    };
    const Window window = window_of({3, 3}, 1, 1);
    const ValueId x = g.dequantize(g.levels({2, 11, 13, 24}, type), 0x1p-4, 5);
    const ValueId inner = paired(g.relu(g.layer(x, 24, window)), 3);
    g.output(g.quantize(g.map(ScalarOp::kAdd, {paired(g.layer(inner, 24, window), 90), x}), 0x1p-3,
                        5, type));
    EXPECT_THAT(expect_equal(g), ElementsAre("int8", "int8"));
  }
}

TEST_F(IntegerConvolution, TakesTheStatisticsOfItsResult) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({2, 5, 6, 7, 8}, kU8), 0x1p-4, 100);
  g.output(g.add(Norm{.axes = {1, 2, 3}, .channel_axis = 4},
                 {g.layer(x, 40, window_of({3, 3, 3}, 1, 1))}));
  EXPECT_THAT(expect_equal(g, 1e-5), ElementsAre("int8", "map"));
}

TEST_F(IntegerConvolution, TakesAnEpilogueThatNoVectorsCompute) {
  QuantisedGraph g;
  const ValueId y = g.layer(g.dequantize(g.levels({3, 8}, kU8), 0x1p-4, 0), 5, {});
  const ValueId whole = g.cast(y, kI8);
  g.output(g.map(ScalarOp::kMul, {whole, whole}));
  EXPECT_THAT(expect_equal(g), Contains("int8, then reference"));
}

TEST_F(IntegerConvolution, AMatrixProductIsOne) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({2, 5, 18}, kI8), 0x1p-4, 11);
  const ValueId weights = g.dequantize(g.random({24, 18}, -128, 128, kI8), 0x1p-9, 0);
  g.output(g.add(MatMul{}, {x, g.reshape(g.transpose(weights, {1, 0}), {1, 18, 24})}));
  EXPECT_THAT(expect_equal(g), ElementsAre("int8"));
}

TEST_F(IntegerConvolution, PadsPoolsAndConcatsMoveLevels) {
  for (const DType type : {kU8, kI8}) {
    QuantisedGraph g;
    const auto zero = static_cast<double>(lowest_of(type));
    const auto paired = [&](ValueId x) {
      return g.dequantize(g.quantize(x, 0x1p-4, zero, type), 0x1p-4, zero);
    };
    const auto padded = [&](ValueId x) {
      return paired(g.add(Pad{.before = {0, 1, 0, 0}, .after = {0, 1, 2, 0}}, {x, g.scalar(0)}));
    };
    const ValueId x = g.dequantize(g.levels({2, 7, 9, 12}, type), 0x1p-4, zero);
    const Window window = window_of({3, 3}, 2);
    const ValueId pooled = paired(g.add(Pool{.window = window}, {padded(x)}));
    const ValueId both = g.add(Concat{3}, {pooled, paired(g.layer(padded(x), 20, window))});
    g.output(g.quantize(both, 0x1p-4, zero, type));
    EXPECT_THAT(expect_equal(g), ElementsAre("levels", "int8", "copy"));
  }
}

TEST_F(IntegerConvolution, AnUpsamplingIsOneAndAShuffle) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({2, 3, 4, 5, 8}, kU8), 0x1p-4, 9);
  const ValueId scales = g.add_constant(floats({3, 1, 1, 1, 1}, {0x1p-9, 0x1p-10, 0x1p-8}));
  const ValueId weights =
      g.add(Dequantize{}, {g.random({3, 2, 1, 3, 8}, -128, 128, kI8), scales, g.scalar(0, 5, kI8)});
  const ValueId y = g.add(ConvTranspose{{{2, 2}, {1, 1}, {3, 3}}}, {x, weights});
  g.output(g.quantize(g.map(ScalarOp::kAdd, {y, g.random({1, 1, 1, 1, 3})}), 0x1p-4, 0, kI8));
  EXPECT_THAT(expect_equal(g), ElementsAre("int8", "view", "copy", "view"));
}

TEST_F(IntegerConvolution, AGroupNormIsFoundBetweenPairs) {
  QuantisedGraph g;
  const auto paired = [&](ValueId x) {
    return g.dequantize(g.quantize(x, 0x1p-4, 0, kI8), 0x1p-4, 0);
  };
  const ValueId x = g.dequantize(g.levels({1, 5, 6, 8}, kU8), 0x1p-4, 100);
  const ValueId y = paired(g.channels_first(g.layer(x, 16, window_of({1, 1}))));
  const ValueId normed =
      g.add(Norm{.axes = {2}, .channel_axis = 1}, {paired(g.reshape(y, {1, 4, 120}))});
  g.output(g.channels_last(paired(g.reshape(paired(normed), {1, 16, 5, 6}))));
  EXPECT_THAT(expect_equal(g), ElementsAre("int8", "moments", "map"));
}

// An inverted bottleneck with a pair after each op, as ONNX Runtime writes it.
TEST_F(IntegerConvolution, LevelsPassThroughADepthwiseLayerAndItsGate) {
  for (const auto& [type, channels] : {std::pair(kU8, 21), std::pair(kI8, 72)}) {
    QuantisedGraph g;
    const auto paired = [&, type = type](ValueId x, double zero) {
      zero += static_cast<double>(lowest_of(type));
      return g.dequantize(g.quantize(x, 0x1p-4, zero, type), 0x1p-4, zero);
    };
    const Window point = window_of({1, 1});
    const ValueId x = g.dequantize(g.levels({2, 32, 32, 8}, type), 0x1p-4, 5);
    const ValueId wide = paired(g.relu(g.layer(x, channels, point)), 0);
    const ValueId taps = g.dequantize(g.random({channels, 3, 3, 1}, -128, 128, kI8), 0x1p-6, 0);
    const ValueId y = paired(g.add(Conv{window_of({3, 3}, 1, 1), channels}, {wide, taps}), 120);
    const ValueId mean = paired(g.add(Reduce{Reduce::Kind::kMean, {1, 2}}, {y}), 100);
    const ValueId gated = paired(g.map(ScalarOp::kMul, {y, mean}), 90);
    g.output(
        g.quantize(g.layer(paired(g.map(ScalarOp::kAbs, {gated}), 3), 8, point), 0x1p-4, 7, type));
    EXPECT_THAT(expect_equal(g), ElementsAre("int8", "sliding", "reduce", "map", "tables", "int8"));
  }
}

// Whatever reads a pair's result, and however many do, it gets the same values.
TEST_F(IntegerConvolution, HeldLevelsEqualTheReferenceInRandomNetworks) {
  using enum ScalarOp;
  for (const uint64_t seed : test_seeds(20)) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    QuantisedGraph g;
    const int64_t channels = dice.one_of({4, 7, 16, 20});
    const Extents extents = {dice.between(1, 2), dice.one_of({8, 32}), dice.one_of({4, 16}),
                             channels};
    const auto paired = [&](ValueId x) {
      const DType type = dice.coin() ? kU8 : kI8;
      const auto zero = static_cast<double>(lowest_of(type) + dice.between(60, 200));
      return g.dequantize(g.quantize(x, 0x1p-4, zero, type), 0x1p-4, zero);
    };
    const Window window = window_of({3, 3}, 1, 1);
    std::vector<ValueId> values = {g.dequantize(g.levels(extents, kU8), 0x1p-4, 128)};
    const auto earlier = [&] { return values[dice.between(0, std::ssize(values) - 1)]; };
    const auto step = [&](ValueId x, int64_t kind) {
      if (kind == 0) return g.layer(x, channels, window);
      if (kind == 1) {
        const ValueId taps = g.dequantize(g.random({channels, 3, 3, 1}, -128, 128, kI8), 0x1p-8, 0);
        return g.add(Conv{window, channels}, {x, taps});
      }
      if (kind == 2) return g.map(dice.coin() ? kAdd : kMul, {x, earlier()});
      if (kind == 3) return g.map(dice.coin() ? kAbs : kNeg, {x});
      if (kind == 4) return g.add(Pool{.window = window}, {x});
      const auto fold = dice.coin() ? Reduce::Kind::kMean : Reduce::Kind::kMax;
      return g.map(kSub, {x, g.add(Reduce{fold, {1, 2}}, {earlier()})});
    };
    values.push_back(paired(step(values[0], 0)));
    while (values.size() < 9) {
      values.push_back(paired(step(dice.coin() ? values.back() : earlier(), dice.between(0, 5))));
      if (values.size() == 9 || dice.between(0, 5) == 0) g.output(values.back());
    }
    expect_equal(g);
  }
}

TEST(LevelPool, EqualsTheReference) {
  for (const DType type : {kU8, kI8}) {
    for (const int64_t channels : {1, 37}) {
      QuantisedGraph g;
      const Window window = {{2, 2, 1, 1, 0}, {3, 1, 2, 2, 1}, {3, 1 + (channels % 3), 1, 1, 1}};
      g.output(g.add(Pool{.window = window, .ceil_mode = true},
                     {g.levels({2, 4, 5, 8, channels}, type)}));
      g.output(g.add(Pool{.window = window_of({1, 2, 2}, 1, 1)}, {g.inputs()[0]}));
      for_each_instruction_set([&] { EXPECT_EQ(disagreement(g, {.inputs = g.data}), ""); });
    }
  }
}

TEST(Quantiser, RoundsAsADivisionDoes) {
  for (const double scale : {0.1, 0.0371, 3.0}) {
    QuantisedGraph g;
    std::vector<double> values = {NAN, HUGE_VAL, -HUGE_VAL};
    for (int half = -600; half <= 600; ++half) {
      const float near = static_cast<float>(half * 0.5) * static_cast<float>(scale);
      values.insert(values.end(), {std::nextafter(near, -1e9F), near, std::nextafter(near, 1e9F)});
    }
    const Tensor x = floats({std::ssize(values)}, values);
    const ValueId input = g.input({x.count()});
    g.output(g.quantize(input, scale, -3, kI8));
    const ValueId paired = g.dequantize(g.quantize(input, scale, 7, kU8), scale, 7);
    g.output(g.map(ScalarOp::kAdd, {paired, g.scalar(1, 1)}));
    for_each_instruction_set([&] { EXPECT_EQ(disagreement(g.optimised(), {.inputs = {x}}), ""); });
  }
}

}  // namespace
}  // namespace cuboid::test
