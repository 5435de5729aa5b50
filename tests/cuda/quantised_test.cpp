// Scales are powers of two, so the reference's float64 sums are those of integers, and every result
// must be equal.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.hpp"
#include "cuda/compile/lowering.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/rig.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using enum DType;
using testing::ElementsAre;

int64_t lowest_of(DType type) { return type == kI8 ? -128 : 0; }

class QuantisedGraph : public GraphBuilder {
 public:
  ValueId levels(const Extents& extents, DType element) {
    const auto lowest = static_cast<double>(lowest_of(element));
    data.push_back(random_tensor(element, extents, data.size(), lowest, lowest + 256));
    return input(to_shape(extents), element);
  }
  ValueId dequantize(ValueId x, double scale, double zero) {
    const TensorType given = type(x);
    return add(Dequantize{},
               {x, scalar(scale, given.rank()), scalar(zero, given.rank(), given.element)});
  }
  ValueId quantize(ValueId x, double scale, double zero, DType element) {
    const int rank = type(x).rank();
    return add(Quantize{element, lowest_of(element), lowest_of(element) + 255},
               {x, scalar(scale, rank), scalar(zero, rank, element)});
  }
  // With a scale for each filter, and a bias.
  ValueId layer(ValueId x, int64_t filters, const Window& window, double least_weight = -128) {
    Extents extents = {filters};
    for (const WindowAxis& axis : window) extents.push_back(axis.size);
    extents.push_back(shape(x).back().value());
    Extents each(extents.size(), 1);
    each.front() = filters;
    Tensor scales(kF32, each);
    for (int64_t i = 0; i < filters; ++i) scales.set_real(i, 0x1p-12 * (1 << (i % 3)));
    const ValueId weights =
        add(Dequantize{}, {random(extents, least_weight, 128, kI8), add_constant(scales),
                           scalar(0, type(x).rank(), kI8)});
    std::swap(each.front(), each.back());
    return map(ScalarOp::kAdd, {add(Conv{window}, {x, weights}), random(each)});
  }

  Graph optimised() const { return passes::optimise(*this, {.fewest_integer_channels = 16}); }

  std::vector<Tensor> data;
};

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
