// The layers of inverted bottlenecks and decoders, at sizes at which their kernels work in parts.
#include <gmock/gmock.h>

#include "harness.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using testing::Contains;
using testing::ElementsAre;

// Gives the layers' tactics.
std::vector<std::string> expect_right(const Graph& given) {
  const std::vector<Tensor> inputs = random_inputs(given);
  const std::vector<Tensor> expected = reference::evaluate(given, inputs);
  const Graph graph = passes::optimise(given);
  std::vector<std::string> tactics;
  int threads = 0;
  for_each_instruction_set([&] {
    const auto program = cpu::create_program(graph, {.threads = 1 + (threads++ % 3)});
    EXPECT_EQ(difference(run_guarded(graph, *program->create_executor(), inputs), expected), "")
        << to_text(graph);
    if (!tactics.empty()) return;
    for (const LayerReport& layer : program->layers()) tactics.push_back(layer.tactic);
  });
  return tactics;
}

ValueId swish(GraphBuilder& graph, ValueId x) {
  return graph.map(kMul, {x, graph.map(kSigmoid, {x})});
}

TEST(CpuDepthwise, WorksInBandsAndStrips) {
  for (const int64_t stride : {1, 2}) {
    GraphBuilder graph;
    const ValueId x = graph.input({1, 2, 9, 130, 150});
    graph.output(swish(graph, graph.conv(x, 150, window_of({3, 3, 3}, stride, 1), 150)));
    EXPECT_THAT(expect_right(graph), ElementsAre("sliding"));
  }
}

TEST(CpuDepthwise, ComputesItsExpansionAsItGoes) {
  for (const auto& [filters, stride] : {std::pair(54, 1), std::pair(75, 2)}) {
    GraphBuilder graph;
    const ValueId x = graph.input({2, 3, 61, 59, 3});
    const ValueId wide = graph.relu(graph.map(
        kAdd, {graph.conv(x, filters, window_of({1, 1, 1})), graph.random({1, 1, 1, 1, filters})}));
    graph.output(graph.conv(wide, filters, window_of({3, 1, 3}, stride, 1), filters));
    EXPECT_THAT(expect_right(graph), ElementsAre("sliding, after its expansion"));
  }
}

TEST(CpuDepthwise, TakesTheMeansOfItsResult) {
  const auto tactics_of = [](const std::function<ValueId(GraphBuilder&, ValueId)>& activated,
                             std::vector<int> axes) {
    GraphBuilder graph;
    const ValueId x =
        graph.conv(graph.input({2, 5, 40, 45, 107}), 107, window_of({3, 1, 3}, 1, 1), 107);
    const ValueId y = activated(graph, graph.map(kAdd, {x, graph.random({1, 1, 1, 1, 107})}));
    graph.output(y);
    graph.output(graph.add(Reduce{Reduce::Kind::kMean, std::move(axes)}, {y}));
    return expect_right(graph);
  };
  const auto relu = [](GraphBuilder& graph, ValueId x) { return graph.relu(x); };
  EXPECT_THAT(tactics_of(relu, {1, 2, 3}), ElementsAre("sliding"));
  EXPECT_THAT(tactics_of(relu, {2, 3}), ElementsAre("sliding", "reduce"));
  EXPECT_THAT(tactics_of(swish, {1, 2, 3}), ElementsAre("sliding", "reduce"));
}

TEST(CpuDepthwise, TakesAnEpilogueThatReadsItsSumsTwice) {
  GraphBuilder graph;
  const ValueId x = graph.conv(graph.input({2, 9, 11, 21}), 21, window_of({3, 3}, 1, 1), 21);
  const ValueId gate = graph.relu(graph.map(kAdd, {x, graph.input({2, 1, 1, 21})}));
  graph.output(graph.map(kMul, {gate, x}));
  EXPECT_THAT(expect_right(graph), ElementsAre("sliding"));
}

TEST(CpuPointwise, AppliesAGateAsItReads) {
  for (const int64_t filters : {14, 40}) {
    GraphBuilder graph;
    const ValueId x = graph.input({2, 33, 35, 21});
    const ValueId gated = swish(graph, graph.map(kMul, {x, graph.input({2, 1, 1, 21})}));
    graph.output(graph.relu(graph.conv(gated, filters, window_of({1, 1}))));
    EXPECT_THAT(expect_right(graph), ElementsAre("blocked"));
  }
}

TEST(CpuUpsampling, WritesEachRowOfTapsInPlace) {
  for (const int64_t filters : {6, 16, 37}) {
    GraphBuilder graph;
    const ValueId y =
        graph.add(ConvTranspose{{{2, 2}, {1, 1}, {3, 3}}},
                  {graph.input({2, 3, 9, 13, 11}), graph.random({filters, 2, 1, 3, 11})});
    const ValueId biased = graph.map(kAdd, {y, graph.random({1, 1, 1, 1, filters})});
    const ValueId skip = graph.map(kSigmoid, {graph.input(graph.shape(y))});
    graph.output(graph.relu(graph.map(kAdd, {biased, skip})));
    graph.output(graph.map(kAbs, {biased}));
    EXPECT_THAT(expect_right(graph), Contains("upsampling"));
  }
}

TEST(CpuResize, TakesTheStatisticsOfItsResult) {
  for (const int64_t channels : {16, 42}) {
    GraphBuilder graph;
    const Resize op{.axes = {{1, 7}, {2, 150}}, .interpolation = Interpolation::kLinear};
    const ValueId y = graph.add(op, {graph.input({3, 4, 75, channels})});
    const ValueId sum = graph.map(kAdd, {y, graph.input(graph.shape(y))});
    graph.output(graph.add(Norm{.axes = {1, 2}, .channel_axis = 3, .group_size = 2}, {sum}));
    EXPECT_THAT(expect_right(graph), ElementsAre("resize", "map"));
  }
}

TEST(CpuResize, RepeatsTheRowsOfChannelsFirstPlanes) {
  GraphBuilder graph;
  const Resize op{.axes = {{2, 9}, {3, 70}, {4, 66}}, .interpolation = Interpolation::kNearest};
  graph.output(graph.add(op, {graph.input({2, 3, 3, 35, 22})}));
  EXPECT_EQ(disagreement(graph, {.tolerance = 0}), "");
}

TEST(CpuStorage, AnOutputHoldsAnEarlierValue) {
  constexpr int64_t kVoxels = 1 << 19;
  GraphBuilder graph;
  ValueId x = graph.input({1, kVoxels, 1});
  for (const int64_t filters : {1, 3, 3, 1, 3}) x = graph.conv(x, filters, window_of({1}));
  graph.output(x);
  const auto program = cpu::create_program(graph, {.threads = 2});
  const auto executor = program->create_executor();
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_EQ(difference(run_guarded(graph, *executor, inputs), reference::evaluate(graph, inputs)),
            "");
  EXPECT_LT(executor->activation_bytes(), 4 * kVoxels * 5);
}

TEST(CpuSwish, KeepsItsLimits) {
  GraphBuilder graph;
  graph.output(swish(graph, graph.input({1})));
  for (const double x :
       {double{NAN}, HUGE_VAL, -HUGE_VAL, 3e38, -3e38, -200.0, -80.0, -20.0, 0.0, 1e-20, 31.0})
    for_each_instruction_set([&] {
      EXPECT_EQ(disagreement(passes::optimise(graph), {.inputs = {floats({1}, {x})}}), "") << x;
    });
}

}  // namespace
}  // namespace cuboid::test
