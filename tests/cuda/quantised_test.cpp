// Scales are powers of two, so the reference's float64 sums are those of integers, and every result
// must be equal.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.hpp"
#include "cuda/compile/lowering.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/rig.hpp"
#include "passes/numerics.hpp"
#include "passes/requantising.hpp"
#include "support/quantised_graph.hpp"

namespace cuboid::test {
namespace {

using enum DType;
using testing::ElementsAre;

Graph optimised(const QuantisedGraph& g) { return passes::optimise_with_levels(g, 16); }

void expect_equal(const QuantisedGraph& g, int capability, std::vector<std::string> families) {
  expect_right(optimised(g), {.precision = Precision::kTf32,
                              .families = std::move(families),
                              .capability = capability,
                              .inputs = g.data,
                              .tolerance = 1e-30,
                              .oracle = &g});
}

// Calls visit(tactics) for each layer.
template <typename Visit>
void for_each_layer(const QuantisedGraph& g, int capability, Visit visit) {
  const cuda::DeviceSpec device = cuda::typical_device(capability);
  cuda::Workspace workspace;
  const std::vector<int64_t> symbols = cuda::plan_symbols({}, device.multiprocessors);
  const cuda::Setting setting{device, workspace, symbols, device.multiprocessors};
  for (const cuda::LoweredLayer& layer :
       cuda::lower(passes::assign_numerics(optimised(g), Precision::kFp16), setting))
    visit(layer.tactics);
}

// The type of the activations of each launch, or "map".
std::vector<std::string> launches_of(const QuantisedGraph& g) {
  std::vector<std::string> launches;
  for_each_layer(g, 86, [&](const cuda::Tactics& tactics) {
    for (const cuda::Kernel& kernel : cuda::best_by_rule(tactics).kernels) {
      const bool is_conv = kernel.source.find("#include \"conv/") != std::string::npos;
      launches.emplace_back(is_conv ? name_of(kernel.reads.front().type) : "map");
    }
  });
  return launches;
}

QuantisedGraph one_layer(DType type, double zero, int64_t channels, const Window& window) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({2, 3, 5, 7, channels}, type), 0x1p-4, zero);
  g.output(g.quantize(g.relu(g.layer(x, 40, window)), 0x1p-4, zero, type));
  return g;
}

TEST(QuantisedConvolution, IsOneLaunch) {
  EXPECT_THAT(launches_of(one_layer(kI8, -9, 32, window_of({1, 1, 3}, 1, 1))), ElementsAre("int8"));
}

TEST(QuantisedConvolution, ThinOnesStayInFloats) {
  EXPECT_THAT(launches_of(one_layer(kI8, 0, 8, window_of({1, 1, 3}))),
              ElementsAre("map", "float16", "map"));
}

TEST(QuantisedConvolution, PadsWithTheZeroPoint) {
  expect_equal(one_layer(kI8, -37, 32, window_of({3, 3, 3}, 1, 1)), 86, {"staged", "mma"});
}

TEST(QuantisedConvolution, TakesUnsignedLevelsAndAPartOfAUnitOnTuring) {
  expect_equal(one_layer(kU8, 201, 19, window_of({2, 3, 1}, 2, 1)), 75, {"portable"});
}

TEST(QuantisedConvolution, TakesTheCopyEngineOnHopper) {
  expect_equal(one_layer(kU8, 0, 45, window_of({2, 1, 3}, 1, 1)), 90, {"wgmma", "marching TMA"});
}

TEST(QuantisedConvolution, ReadsTheHalvesOfAConcatWhereTheyLie) {
  QuantisedGraph g;
  const ValueId skip = g.levels({2, 3, 5, 9, 32}, kI8);
  const ValueId inner = g.layer(g.dequantize(skip, 0x1p-4, 0), 32, window_of({1, 1, 1}));
  const ValueId both = g.add(Concat{4}, {g.quantize(inner, 0x1p-4, 0, kI8), skip});
  g.output(g.layer(g.dequantize(both, 0x1p-4, 0), 16, window_of({2, 1, 3}, 1, 1)));
  expect_equal(g, 90, {"in parts, marching"});
}

TEST(QuantisedConvolution, TakesOneUnitOfChannelsOnHopper) {
  expect_equal(one_layer(kI8, 0, 16, window_of({3, 3, 3}, 2, 1)), 90, {"marching"});
}

TEST(QuantisedConvolution, TheCopyEngineDoesNotPadWithAZeroPoint) {
  for_each_layer(one_layer(kI8, 3, 32, window_of({1, 3, 3}, 1, 1)), 90, [](const auto& tactics) {
    for (const cuda::Tactic& tactic : tactics.offered)
      EXPECT_THAT(tactic.family, testing::AnyOf("mma", "staged", "halo"));
  });
}

TEST(QuantisedConvolution, LevelsOfTheOtherSignLetTheCopyEnginePad) {
  QuantisedGraph g;
  g.data.push_back(random_tensor(kF32, {1, 9, 32}, 1, -1, 9));
  const ValueId levels = g.quantize(g.input({1, 9, 32}), 0x1p-5, -128, kI8);
  g.output(g.layer(g.dequantize(levels, 0x1p-5, -128), 16, window_of({3}, 1, 1)));
  EXPECT_THAT(launches_of(g), ElementsAre("map", "uint8"));
  expect_equal(g, 90, {"wgmma"});
}

// A scale and a shift for each sample and channel, as a norm leaves them, and then a layer.
QuantisedGraph after_a_norm(DType type, double zero, const Window& window) {
  QuantisedGraph g;
  const auto eighths = [&](const Extents& extents, DType element) {
    Tensor values = random_tensor(element, extents, g.data.size(), -2, 2);
    for (int64_t i = 0; i < values.count(); ++i)
      values.set_real(i, std::round(8 * values.real(i)) / 8);
    g.data.push_back(values);
    return g.cast(g.input(to_shape(extents), element), kF32);
  };
  const ValueId x = eighths({2, 3, 5, 7, 24}, kF16);
  const ValueId scaled = g.map(ScalarOp::kMul, {x, eighths({2, 1, 1, 1, 24}, kF32)});
  const ValueId shifted = g.map(ScalarOp::kAdd, {scaled, eighths({2, 1, 1, 1, 24}, kF32)});
  const ValueId levels = g.quantize(type == kU8 ? g.relu(shifted) : shifted, 0x1p-5, zero, type);
  g.output(g.layer(g.dequantize(levels, 0x1p-5, zero), 16, window));
  return g;
}

TEST(QuantisedConvolution, ThePrologueQuantises) {
  EXPECT_THAT(launches_of(after_a_norm(kU8, 0, window_of({1, 1, 1}))), ElementsAre("float16"));
  expect_equal(after_a_norm(kU8, 0, window_of({3, 1, 1}, 1, 1)), 86, {"mma", "halo", "sweep"});
  expect_equal(after_a_norm(kI8, 0, window_of({2, 2, 3}, 1, 1)), 90, {"marching relayed"});
}

TEST(QuantisedConvolution, ADilatedPrologueIsRelayed) {
  Window window = window_of({2, 2, 3}, 1, 2);
  for (WindowAxis& axis : window) axis.dilation = 2;
  expect_equal(after_a_norm(kU8, 0, window), 90, {"marching relayed"});
}

// A level may round the other way here, so the results are only close.
TEST(QuantisedConvolution, ANormsCoefficientsTakeTheScale) {
  for (const DType type : {kI8, kU8}) {
    QuantisedGraph g;
    const ValueId x = g.dequantize(g.levels({2, 5, 8, 16, 16}, kI8), 0x1p-4, 0);
    const ValueId y =
        g.add(Norm{.axes = {1, 2, 3}, .channel_axis = 4}, {g.layer(x, 16, window_of({1, 1, 1}))});
    Expr leaky;
    const int own = leaky.operand(0, kF32);
    const int is_negative = leaky.apply(ScalarOp::kLess, own, leaky.real(0, kF32));
    leaky.apply(ScalarOp::kSelect, is_negative,
                leaky.apply(ScalarOp::kMul, own, leaky.real(0.2, kF32)), own);
    const ValueId active = type == kU8 ? g.relu(y) : g.add(Map{leaky}, {y});
    g.output(g.layer(g.dequantize(g.quantize(active, 0.02, 0, type), 0.02, 0), 16,
                     window_of({3, 1, 1}, 1, 0)));
    expect_right(optimised(g), {.precision = Precision::kFp16,
                                .families = {"marching relayed"},
                                .capability = 90,
                                .inputs = g.data,
                                .tolerance = 1e-2,
                                .oracle = &g});
  }
}

TEST(QuantisedConvolution, AStemQuantisesWhereItsInputIsRearranged) {
  QuantisedGraph g;
  g.data.push_back(random_tensor(kF32, {1, 3, 2, 9, 12}, 1, -5, 5));
  const ValueId x = g.dequantize(g.quantize(g.input({1, 3, 2, 9, 12}), 0x1p-5, 7, kI8), 0x1p-5, 7);
  Window window = window_of({1, 7, 7}, 2, 3);
  window[0] = {};
  g.output(g.layer(g.channels_last(x), 16, window));
  EXPECT_THAT(launches_of(g), ElementsAre("float32", "int8"));
  expect_equal(g, 90, {"space to depth", "marching gathering"});
}

TEST(QuantisedConvolution, MaxPoolsTakeLevels) {
  for (const DType type : {kI8, kU8}) {
    QuantisedGraph g;
    const ValueId x = g.dequantize(g.levels({1, 2, 6, 8, 16}, kU8), 0x1p-4, 0);
    const Window window = type == kI8 ? window_of({1, 2, 2}, 2) : window_of({3, 3, 3}, 1, 1);
    const ValueId y = g.layer(x, 16, window_of({1, 1, 1}));
    g.output(
        g.quantize(g.add(Pool{.kind = Pool::Kind::kMax, .window = window}, {y}), 0x1p-4, 0, type));
    expect_equal(g, 90, {type == kI8 ? "pooling marching" : "max pool"});
  }
}

TEST(QuantisedConvolution, SumsBeyondFloat32StayExactWhenSplit) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({1, 9, 700}, kI8), 0x1p-4, -128);
  g.output(g.layer(x, 16, window_of({5}, 1, 2), 100));
  expect_equal(g, 86, {"split"});
}

TEST(QuantisedConvolution, AResidualBlockStaysInIntegers) {
  QuantisedGraph g;
  const Window window = window_of({3, 3}, 1, 1);
  const ValueId first = g.levels({1, 24, 5, 6}, kI8);
  const ValueId x = g.dequantize(first, 0x1p-4, 0);
  const ValueId inner = g.channels_first(g.layer(g.channels_last(x), 24, window));
  const ValueId middle = g.dequantize(g.quantize(g.relu(inner), 0x1p-4, 3, kU8), 0x1p-4, 3);
  const ValueId last = g.channels_first(g.layer(g.channels_last(middle), 24, window));
  g.output(g.quantize(g.map(ScalarOp::kAdd, {last, middle}), 0x1p-3, 5, kI8));
  EXPECT_THAT(launches_of(g), ElementsAre("map", "int8", "uint8"));
  expect_equal(g, 0, {});
}

TEST(QuantisedConvolution, SiblingsShareALaunch) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({1, 37, 48}, kI8), 0x1p-4, 11);
  for (const int64_t filters : {16, 24})
    g.output(
        g.quantize(g.layer(x, filters, window_of({1})), filters == 16 ? 0x1p-5 : 0x1p-3, 0, kI8));
  EXPECT_THAT(launches_of(g), ElementsAre("int8"));
  expect_equal(g, 86, {});
}

TEST(QuantisedConvolution, AMatrixProductIsOne) {
  QuantisedGraph g;
  const ValueId x = g.dequantize(g.levels({5, 48}, kU8), 0x1p-4, 11);
  const ValueId weights = g.dequantize(g.random({24, 48}, -128, 128, kI8), 0x1p-9, 0);
  g.output(g.add(MatMul{}, {x, g.transpose(weights, {1, 0})}));
  EXPECT_THAT(launches_of(g), ElementsAre("uint8"));
  expect_equal(g, 86, {});
}

TEST(QuantisedConvolution, CompilesForEachInstruction) {
  for (const int capability : {75, 86, 90}) {
    std::unique_ptr<cuda::Compiler> compiler;
    try {
      compiler = cuda::open_nvrtc(capability, 0);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    for (const DType type : {kI8, kU8}) {
      const QuantisedGraph g =
          one_layer(type, capability == 90 ? 0 : 5, 32, window_of({1, 1, 3}, 1, 1));
      const char* family = capability == 90 ? (type == kI8 ? "wgmma" : "marching")
                                            : (type == kI8 ? "mma" : "staged");
      for_each_layer(g, capability, [&](const cuda::Tactics& tactics) {
        const auto tactic = std::ranges::find(tactics.offered, family, &cuda::Tactic::family);
        ASSERT_NE(tactic, tactics.offered.end());
        EXPECT_TRUE(
            compiler->compile(tactic->kernels.back().source).chars().starts_with("\177ELF"));
      });
    }
  }
}

}  // namespace
}  // namespace cuboid::test
