// Scales are powers of two, so the reference's float64 sums are those of integers, and every result
// must be equal.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.hpp"
#include "cuda/compile/lowering.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/rig.hpp"
#include "passes/numerics.hpp"
#include "support/quantised_graph.hpp"

namespace cuboid::test {
namespace {

using enum DType;
using testing::ElementsAre;

void expect_equal(const QuantisedGraph& g, int capability, std::vector<std::string> families) {
  expect_right(g.optimised(), {.precision = Precision::kTf32,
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
       cuda::lower(passes::assign_numerics(g.optimised(), Precision::kFp16), setting))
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
    g.output(g.quantize(g.layer(x, filters, window_of({1})), 0x1p-5, 0, kI8));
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
  for (const int capability : {75, 86}) {
    std::unique_ptr<cuda::Compiler> compiler;
    try {
      compiler = cuda::open_nvrtc(capability, 0);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    for (const DType type : {kI8, kU8}) {
      const QuantisedGraph g = one_layer(type, 5, 32, window_of({1, 1, 3}, 1, 1));
      for_each_layer(g, capability, [&](const cuda::Tactics& tactics) {
        const auto tactic = std::ranges::find(tactics.offered, type == kI8 ? "mma" : "staged",
                                              &cuda::Tactic::family);
        ASSERT_NE(tactic, tactics.offered.end());
        EXPECT_TRUE(
            compiler->compile(tactic->kernels.back().source).chars().starts_with("\177ELF"));
      });
    }
  }
}

}  // namespace
}  // namespace cuboid::test
