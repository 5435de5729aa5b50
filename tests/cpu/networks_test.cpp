// Whole networks, optimised as a user's are, against the reference on the graph as it was given.
#include <gmock/gmock.h>

#include <filesystem>

#include "cpu/dense/winograd_plan.hpp"
#include "harness.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"
#include "support/random_network.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using testing::HasSubstr;
using testing::Not;

std::string tactics_of(const Program& program) {
  std::string tactics;
  for (const LayerReport& layer : program.layers()) tactics += layer.tactic + "\n";
  return tactics;
}

// Returns the tactics.
std::string expect_right(const RandomNetwork& network, const cpu::ProgramOptions& options) {
  const Graph optimised = passes::optimise(network.graph);
  const auto program = cpu::create_program(optimised, options);
  const auto executor = program->create_executor();
  for (const Extents& symbols : network.symbols) {
    const std::vector<Tensor> inputs = random_inputs(network.graph, 1, symbols);
    EXPECT_EQ(difference(run_guarded(optimised, *executor, inputs),
                         reference::evaluate(network.graph, inputs), 1e-4),
              "")
        << to_text(symbols) << to_text(optimised) << tactics_of(*program);
  }
  return tactics_of(*program);
}

class CpuRandomNetworks : public testing::TestWithParam<std::string> {};

TEST_P(CpuRandomNetworks, AgreeWithTheReference) {
  std::string tactics;
  uint64_t salt = std::hash<std::string>()(GetParam()) % 1000;
  for_each_instruction_set([&] {
    for (const uint64_t seed : test_seeds(25)) {
      SCOPED_TRACE(seed);
      tactics +=
          expect_right(random_network((salt << 32) + seed),
                       {.threads = static_cast<int>(1 + (seed % 2)), .forced_tactic = GetParam()});
    }
    ++salt;
  });
  EXPECT_THAT(tactics, HasSubstr(GetParam()));
  EXPECT_THAT(tactics, Not(HasSubstr("reference")));
}

INSTANTIATE_TEST_SUITE_P(Tactics, CpuRandomNetworks,
                         testing::Values("blocked", "Winograd", "narrow", "direct"),
                         [](const auto& tactic) { return tactic.param; });

// Two convolutions with norms, whose results a third reads joined.
RandomNetwork decoder(double mean) {
  GraphBuilder graph;
  const Window window = window_of({3, 3, 3}, 1, 1);
  const ValueId x = graph.input({2, 7, 10, 13, 9});
  std::vector<ValueId> parts;
  for (const int64_t filters : {20, 3}) {
    const ValueId y = graph.map(kAdd, {graph.conv(x, filters, window),
                                       graph.random({1, 1, 1, 1, filters}, mean, mean + 1)});
    parts.push_back(graph.relu(graph.add(Norm{{1, 2, 3}, 4}, {y})));
  }
  graph.output(graph.conv(graph.add(Concat{4}, parts), 17, window));
  return {graph, {{}}};
}

TEST(CpuWinograd, TakesInNormsAndAConcat) {
  for_each_instruction_set([] {
    const std::string tactics =
        expect_right(decoder(0), {.threads = 2, .forced_tactic = "Winograd"});
    EXPECT_THAT(tactics, testing::MatchesRegex("(Winograd [0-9x]+\n){3}"));
  });
}

TEST(CpuWinograd, ValuesThatItTakesInNeedNoMemory) {
  GraphBuilder graph;
  const ValueId x = graph.input({1, 32, 32, 32, 32});
  graph.output(
      graph.conv(graph.add(Concat{4}, {x, graph.relu(x)}), 16, window_of({3, 3, 3}, 1, 1)));
  const auto program = cpu::create_program(graph, {.threads = 1, .forced_tactic = "Winograd"});
  const auto executor = program->create_executor();
  executor->bind({});
  EXPECT_LT(executor->activation_bytes(), 2 << 20);
}

TEST(CpuWinograd, ALargeResultTakesThePlaceOfItsInput) {
  constexpr int64_t kTensorBytes = int64_t{4} * 97 * 84 * 82 * 16;
  const Window window = window_of({3, 3, 3}, 1, 1);
  for (const int64_t filters : {12, 16, 20}) {
    GraphBuilder builder;
    ValueId x = builder.conv(builder.input({1, 97, 84, 82, 1}), 16, window_of({1, 1, 1}, 1, 0));
    x = builder.conv(builder.relu(builder.add(Norm{{1, 2, 3}, 4}, {x})), filters, window);
    x = builder.conv(builder.relu(x), 16, window);
    builder.output(builder.conv(x, 1, window_of({1, 1, 1}, 1, 0)));
    const Graph graph = passes::optimise(builder);
    const auto run = [&](const std::string& tactic, int64_t most_bytes) {
      const auto program = cpu::create_program(graph, {.threads = 3, .forced_tactic = tactic});
      const auto executor = program->create_executor();
      const std::vector<Tensor> results = run_guarded(graph, *executor, random_inputs(graph));
      EXPECT_LT(executor->activation_bytes(), most_bytes) << filters;
      return results;
    };
    EXPECT_EQ(difference(run("Winograd", kTensorBytes * (std::max<int64_t>(filters, 16) + 12) / 16),
                         run("blocked", INT64_MAX), 1e-4),
              "")
        << filters;
  }
}

TEST(CpuWinograd, AMinorLayerOfALargeNetworkKeepsItsWeightsSmall) {
  const cpu::DenseShape::Axis axis = {.size = 3, .pad = 1, .input = 16, .output = 16};
  const cpu::DenseShape shape = {.axes = {axis, axis, axis}, .channels = 256, .filters = 256};
  const auto points = [&](double times) {
    return cpu::plan_winograd(shape, times * shape.multiplications())->points();
  };
  EXPECT_LT(points(300), points(1));
}

TEST(CpuNetwork, ScoresAreWrittenChannelsFirstAtOnce) {
  for (const std::string tactic : {"blocked", "narrow"}) {
    for (const int64_t filters : {3, 11, 70}) {
      if (tactic == "narrow" && filters > 12) continue;
      GraphBuilder graph;
      const ValueId x = graph.input({2, 13, 17, 19, 2});
      const ValueId y = graph.relu(graph.conv(x, filters, window_of({1, 1, 1}, 1, 0)));
      graph.output(graph.add(Transpose{{0, 4, 1, 2, 3}}, {y}));
      EXPECT_EQ(expect_right({graph, {{}}}, {.threads = 2, .forced_tactic = tactic}),
                tactic + "\n");
    }
  }
}

TEST(CpuWinograd, StatisticsBearALargeMean) {
  expect_right(decoder(100), {.threads = 2, .forced_tactic = "Winograd"});
}

TEST(CpuWinograd, ThreadsShareTheBlocksOfLargeWeights) {
  GraphBuilder graph;
  const ValueId x = graph.input({1, 36, 28, 260});
  const ValueId y = graph.conv(x, 130, window_of({3, 3}, 1, 1));
  graph.output(graph.add(Norm{{1, 2}, 3}, {y}));
  EXPECT_THAT(expect_right({graph, {{}}}, {.threads = 2}), HasSubstr("Winograd 1x4x4"));
}

TEST(CpuNetwork, GivesTheSameBitsOnAnyNumberOfThreads) {
  const Graph graph = passes::optimise(decoder(0).graph);
  const auto result = [&](const std::string& tactic, int threads) {
    const auto program = cpu::create_program(graph, {.threads = threads, .forced_tactic = tactic});
    return run_guarded(graph, *program->create_executor(), random_inputs(graph));
  };
  for (const std::string tactic : {"Winograd", "blocked", "narrow"})
    EXPECT_EQ(difference(result(tactic, 5), result(tactic, 1), 0), "") << tactic;
}

TEST(CpuNetwork, ForgetsTheLayoutsOfEarlierShapes) {
  GraphBuilder graph;
  const ValueId x = graph.input({1, graph.symbol("d"), graph.symbol("h"), graph.symbol("w"), 16});
  graph.output(graph.conv(x, 16, window_of({3, 3, 3}, 1, 1)));
  const auto program = cpu::create_program(graph, {.threads = 1, .forced_tactic = "Winograd"});
  const auto executor = program->create_executor();
  const Extents extents = {1, 2, 16};
  for (int i = 0; i < 27; ++i)
    executor->bind(Extents{extents[i / 9], extents[i / 3 % 3], extents[i % 3]});
  EXPECT_LE(program->weight_bytes(), 4 * 16 * 16 * (27 + (2 * 216)));
}

TEST(CpuTuner, KeepsItsChoiceOnDisk) {
  const std::filesystem::path folder = testing::TempDir() + "cuboid-tuner-test";
  std::filesystem::remove_all(folder);
  GraphBuilder graph;
  graph.output(graph.conv(graph.input({1, 12, 16, 16, 32}), 32, window_of({3, 3, 3}, 1, 1)));
  const cpu::ProgramOptions options = {.threads = 2, .cache_folder = folder};
  const std::string chosen = expect_right({graph, {{}}}, options);
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  ASSERT_EQ(files.size(), 1);
  EXPECT_EQ(tactics_of(*cpu::create_program(graph, options)), chosen);
  std::filesystem::resize_file(files[0], 3);
  expect_right({graph, {{}}}, options);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace cuboid::test
