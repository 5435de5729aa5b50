#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cpu/machine.hpp"
#include "harness.hpp"
#include "ir/scan.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using ::testing::HasSubstr;

// A small U-Net of any size.
Graph dynamic_network() {
  GraphBuilder graph;
  const Dim depth = graph.symbol("depth");
  const Dim width = graph.symbol("width");
  const ValueId x = graph.input({graph.symbol("batch"), 2, depth, 4, width});
  const ValueId skip =
      graph.relu(graph.conv(graph.channels_last(x), 8, window_of({3, 3, 3}, 1, 1)));
  const ValueId low = graph.conv(skip, 17, window_of({3, 3, 3}, 2, 1));
  const ValueId scale = graph.add(NormCoefficients{{.axes = {1, 2, 3}}}, {low});
  const ValueId high = graph.add(Resize{{{1, depth}, {2, 4}, {3, width}}, Interpolation::kLinear},
                                 {graph.map(kMul, {low, scale})});
  const ValueId ramp =
      graph.cast(graph.reshape(graph.add(Iota{width}, {}), {1, 1, 1, width, 1}), DType::kF32);
  graph.output(graph.channels_first(graph.map(kAdd, {graph.add(Concat{4}, {skip, high}), ramp})));
  return graph;
}

TEST(CpuExecutor, RebindsToOtherShapes) {
  const Graph graph = dynamic_network();
  const auto program = cpu::create_program(graph, 3);
  const auto executor = program->create_executor();
  for (const Extents& symbols :
       {Extents{5, 9, 1}, Extents{3, 40, 2}, Extents{1, 3, 1}, Extents{5, 9, 1}}) {
    const std::vector<Tensor> inputs = random_inputs(graph, 1, symbols);
    EXPECT_EQ(difference(run_guarded(graph, *executor, inputs), reference::evaluate(graph, inputs)),
              "");
  }
}

TEST(CpuExecutor, ThreadsShareAProgramAndGetTheSameBits) {
  const Graph graph = dynamic_network();
  const auto program = cpu::create_program(graph, 2);
  const std::vector<Tensor> inputs = random_inputs(graph, 1, Extents{9, 50, 2});
  std::vector<std::vector<Tensor>> results(3);
  {
    std::vector<std::jthread> callers;
    for (std::vector<Tensor>& result : results) {
      callers.emplace_back(
          [&] { result = run_guarded(graph, *program->create_executor(), inputs); });
    }
  }
  for (const std::vector<Tensor>& result : results)
    EXPECT_EQ(difference(result, results[0], 0), "");
}

TEST(CpuExecutor, OutputsMayBeInputsConstantsRepeatsOrEmpty) {
  GraphBuilder graph;
  const ValueId x = graph.input({4, 6});
  const ValueId y = graph.relu(x);
  for (const ValueId value :
       {x, graph.random({3}), y, y, graph.reshape(y, {24}), graph.reshape(x, {24}),
        graph.add(Slice{{{1, 2}, {0, 6}}}, {y}), graph.add(Slice{{{0, 0}, {0, 6}}}, {y})}) {
    graph.output(value);
  }
  EXPECT_EQ(disagreement(graph), "");
}

// Views, results in place and parts made in place, in every order that chance gives.
TEST(CpuExecutor, SharedMemoryNeverChangesAResult) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    GraphBuilder graph;
    std::vector<ValueId> values = {graph.input({2, 3})};
    const auto pick = [&] {
      return values[std::max<int64_t>(std::ssize(values) - dice.one_of({1, 1, 2, 3, 6}), 0)];
    };
    const auto rows = [&](ValueId value) { return graph.shape(value)[0].value(); };
    const auto some_rows = [&](ValueId value, int64_t count) {
      return graph.add(Slice{{{dice.between(0, rows(value) - count), count}, {0, 3}}}, {value});
    };
    for (int step = 0; step < 12; ++step) {
      const ValueId a = pick();
      const ValueId b = pick();
      switch (dice.between(0, 4)) {
        case 0:
          values.push_back(rows(a) + rows(b) < 999 ? graph.add(Concat{0}, {a, b}) : a);
          break;
        case 1:
          values.push_back(some_rows(a, dice.between(1, rows(a))));
          break;
        case 2:
          values.push_back(graph.map(kSub, {a, rows(a) == rows(b) ? b : some_rows(b, 1)}));
          break;
        case 3:
          values.push_back(graph.reshape(graph.transpose(a, {1, 0}), graph.shape(a)));
          break;
        default:
          values.push_back(graph.map(kCos, {graph.reshape(a, graph.shape(a))}));
      }
    }
    graph.output(values.back());
    graph.output(pick());
    ASSERT_EQ(disagreement(without_dead_nodes(graph)), "") << "seed " << seed;
  }
}

TEST(CpuExecutor, AChainOfMapsAndViewsNeedsNoArena) {
  GraphBuilder graph;
  const ValueId x = graph.input({1, 1000});
  const ValueId both = graph.add(Concat{1}, {graph.relu(x), graph.map(kExp, {x})});
  graph.output(graph.map(kNeg, {graph.reshape(both, {2000})}));
  const auto program = cpu::create_program(graph, 1);
  const auto executor = program->create_executor();
  executor->bind({});
  EXPECT_EQ(executor->activation_bytes(), 0);
}

TEST(CpuExecutor, ProfilesCountWorkAndMarkTheReference) {
  GraphBuilder graph;
  const ValueId y = graph.conv(graph.input({1, 6, 2}), 4, window_of({3}));
  graph.output(graph.add(Cumulate{}, {y}, {.names = {"running"}}));
  const auto program = cpu::create_program(graph, 1);
  const auto executor = program->create_executor();
  executor->bind({});
  const std::array<float, 12> input = {};
  std::array<float, 16> output = {};
  const std::vector<LayerReport> layers = executor->profile(
      {std::array<const void*, 1>{input.data()}, std::array<void*, 1>{output.data()}});
  ASSERT_EQ(layers.size(), 2);
  EXPECT_EQ(layers[0].flops, 2 * 16 * 6);
  EXPECT_EQ(layers[0].bytes, 4 * (12 + 24 + 16));
  EXPECT_EQ(layers[1].nodes, "running");
  EXPECT_EQ(layers[1].tactic, "reference");
  EXPECT_EQ(program->weight_bytes(), 4 * 24);
}

TEST(CpuExecutor, AnIndexOutOfRangeNamesItsNode) {
  GraphBuilder graph;
  graph.output(graph.add(Gather{0}, {graph.random({5}), graph.input({1}, DType::kI64)},
                         {.names = {"lookup"}}));
  EXPECT_THAT(error_of([&] { disagreement(graph, {.inputs = {int64s({1}, {-6})}}); }),
              HasSubstr("node \"lookup\" (Gather): the index -6 is out of range"));
}

TEST(CpuExecutor, RefusesMoreMemoryThanTheMachineHas) {
  GraphBuilder graph;
  graph.output(graph.relu(graph.input({graph.symbol("length")})));
  const auto program = cpu::create_program(graph, 1);
  const auto executor = program->create_executor();
  try {
    executor->bind(Extents{int64_t{1} << 46});
    FAIL() << "the shape was accepted";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::kOutOfMemory);
    EXPECT_THAT(error.what(), HasSubstr("256 TiB is needed"));
  }
  const std::vector<Tensor> inputs = {floats({2}, {-1, 2})};
  EXPECT_EQ(values_of(run_guarded(graph, *executor, inputs)[0]), (std::vector<double>{0, 2}));
}

class CpuMachine : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& content) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << content;
  }

  std::string root_ = ::testing::TempDir() + "cuboid-groups-" + std::to_string(getpid());
};

TEST_F(CpuMachine, TakesTheTightestLimitOfNestedGroups) {
  write("/proc/self/cgroup", "0::/job/task\n");
  write("/sys/fs/cgroup/job/task/cpu.max", "max 100000\n");
  write("/sys/fs/cgroup/job/task/memory.max", "1000\n");
  write("/sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  write("/sys/fs/cgroup/job/memory.max", "2000\n");
  const os::GroupLimits limits = os::read_group_limits(root_);
  EXPECT_EQ(limits.processors, 2.5);
  EXPECT_EQ(limits.memory_bytes, 1000);
}

TEST_F(CpuMachine, ReadsVersion1GroupsInsideAContainer) {
  write("/proc/self/cgroup", "3:cpu,cpuacct:/docker/abc\n2:cpuset:/\n");
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  const os::GroupLimits limits = os::read_group_limits(root_);
  EXPECT_EQ(limits.processors, 4);
  EXPECT_EQ(limits.memory_bytes, std::nullopt);
}

TEST(CpuProgram, KeepsNoViewOfTheModelsFile) {
  const std::string path = testing::TempDir() + text("cuboid-weights-{}", getpid());
  write_file(path, floats({2}, {1, 2}).bytes().chars());
  const Tensor mapped(DType::kF32, {2}, map_file(path));
  Expr sum;
  const int first = sum.operand(0, DType::kF32);
  sum.apply(ScalarOp::kAdd, first, sum.operand(1, DType::kF32));

  Graph graph;
  const ValueId steps = graph.add_input("steps", {DType::kF32, {1, 2}});
  Graph body = graph.new_body();
  const ValueId item = add_body_input(body, {DType::kF32, {2}});
  add_body_output(body, body.add(Map{sum}, {item, body.add_constant(mapped)}));
  const Scan scan{.body = std::make_shared<Graph>(body), .sequence_axes = {0}, .output_axes = {0}};
  const ValueId stacked = graph.add(scan, {steps});
  graph.add_output("y",
                   graph.add(Map{sum}, {stacked, graph.add_constant(mapped.reshaped({1, 2}))}));
  const auto program = cpu::create_program(graph, 1);

  std::ofstream(path) << floats({2}, {7, 7}).bytes().chars();
  const std::vector inputs = {floats({1, 2}, {10, 20})};
  EXPECT_EQ(values_of(mapped), (std::vector<double>{7, 7}));
  EXPECT_EQ(values_of(run_guarded(graph, *program->create_executor(), inputs)[0]),
            (std::vector<double>{12, 24}));
  unlink(path.c_str());
}

}  // namespace
}  // namespace cuboid::test
