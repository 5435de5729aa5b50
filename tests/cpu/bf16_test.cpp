#include <gmock/gmock.h>

#include "harness.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

class CpuBf16 : public testing::Test {
 protected:
  void SetUp() override {
    if (!cpu::multiplies_bf16()) GTEST_SKIP() << "this processor has no BF16 dot product";
  }
};

// Floats that lose nothing in BF16.
Tensor short_floats(const Extents& extents, uint64_t seed) {
  return floats(extents, values_of(random_tensor(DType::kBF16, extents, seed)));
}

struct Result {
  std::vector<Tensor> outputs;
  std::string tactics;
};

Result in_bf16(const Graph& graph, const std::vector<Tensor>& inputs, int threads = 2) {
  const auto program = cpu::create_program(
      graph, {.threads = threads, .forced_tactic = "blocked", .allows_bf16 = true});
  Result result = {run_guarded(graph, *program->create_executor(), inputs)};
  for (const LayerReport& layer : program->layers()) result.tactics += layer.tactic + "\n";
  return result;
}

TEST_F(CpuBf16, SumsItsProductsInFloat32) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Dice dice(seed);
    const bool is_pointwise = seed % 3 == 0;
    const int64_t channels =
        is_pointwise ? dice.one_of({34, 64, 90, 1280}) : dice.one_of({18, 32, 70});
    Window window(dice.between(1, 3));
    Extents extents = {dice.between(1, 2)};
    Extents weights = {dice.one_of({16, 21, 64, 150})};
    for (WindowAxis& axis : window) {
      if (!is_pointwise)
        axis = {dice.between(2, 3), dice.between(1, 2), dice.between(1, 2), dice.between(0, 2),
                dice.between(0, 1)};
      extents.push_back(axis.span() + dice.between(0, 12 / std::ssize(window)));
      weights.push_back(axis.size);
    }
    extents.push_back(channels);
    weights.push_back(channels);
    GraphBuilder graph;
    const ValueId y = graph.add(Conv{window}, {graph.input(to_shape(extents)),
                                               graph.add_constant(short_floats(weights, 1))});
    graph.output(dice.coin() ? graph.relu(y) : graph.map(kTanh, {y}));
    const std::vector<Tensor> inputs = {short_floats(extents, 2)};
    const Result result =
        in_bf16(passes::optimise(graph), inputs, static_cast<int>(1 + (seed % 2)));
    EXPECT_EQ(difference(result.outputs, reference::evaluate(graph, inputs), 1e-4), "") << seed;
    EXPECT_THAT(result.tactics, testing::HasSubstr("blocked BF16")) << seed;
  }
}

TEST_F(CpuBf16, RoundsWhatAMapGivesIt) {
  GraphBuilder graph;
  graph.output(graph.conv(graph.map(kTanh, {graph.input({2, 1100, 38})}), 20, window_of({1})));
  const std::vector<Tensor> inputs = random_inputs(graph);
  const std::vector<Tensor> exact = reference::evaluate(graph, inputs);
  const Result result = in_bf16(graph, inputs);
  EXPECT_EQ(result.tactics, "blocked BF16\n");
  EXPECT_EQ(difference(result.outputs, exact, 5e-3), "");
  EXPECT_NE(difference(result.outputs, exact, 1e-4), "");
}

TEST_F(CpuBf16, LeavesShortSumsOddChannelsAndKeptLayersExact) {
  for (const int64_t channels : {32, 33, 34}) {
    GraphBuilder graph;
    Origin origin;
    if (channels == 34) origin.precision = Precision::kFp32;
    graph.output(
        graph.add(Conv{}, {graph.input({7, channels}), graph.random({16, channels})}, origin));
    const std::vector<Tensor> inputs = random_inputs(graph);
    EXPECT_EQ(difference(in_bf16(graph, inputs).outputs, reference::evaluate(graph, inputs)), "");
  }
}

}  // namespace
}  // namespace cuboid::test
