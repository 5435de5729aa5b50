#include <gmock/gmock.h>

#include "base/text.hpp"
#include "cuda/compile/assembly.hpp"
#include "cuda/compile/tuner.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/rig.hpp"
#include "ir/scan.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "support/scans.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using cuda::Plan;
using testing::ElementsAre;

void expect_example_right(const ScanExample& example, Precision precision = Precision::kFp32) {
  expect_right(example.graph, {.precision = precision, .symbols = example.symbols});
}

TEST(Scan, Lstm) { expect_example_right(lstm_example()); }
TEST(Scan, LstmInHalves) { expect_example_right(lstm_example(), Precision::kFp16); }
TEST(Scan, Convolves) { expect_example_right(conv_recurrence_example()); }
TEST(Scan, ConvolvesInHalves) { expect_example_right(conv_recurrence_example(), Precision::kFp16); }
TEST(Scan, Corners) { expect_example_right(corners_example()); }
TEST(Scan, Nests) { expect_example_right(nested_example()); }

// The emulator runs launches in order, so it cannot show a missing dependency.
TEST(Scan, ReadersWaitForAnOutputThatIsWrittenInPieces) {
  GraphBuilder g;
  GraphBuilder body{g.new_body()};
  const ValueId item = add_body_input(body, {DType::kF32, {4}});
  add_body_output(body, body.add(Concat{0}, {body.relu(item), body.map(ScalarOp::kNeg, {item})}));
  const ValueId stack = g.add(Scan{std::make_shared<Graph>(body), 0, {0}, {0}}, {g.input({5, 4})});
  g.output(g.relu(stack));
  expect_right(g);

  const cuda::DeviceSpec device = cuda::typical_device(rig().gpu->capability());
  cuda::Workspace workspace;
  const std::vector<int64_t> symbols = cuda::plan_symbols({}, device.multiprocessors);
  const cuda::Setting setting{device, workspace, symbols};
  const auto layers =
      cuda::lower(passes::assign_numerics(passes::optimise(g), Precision::kFp32), setting);
  cuda::KernelLibrary library(*rig().compiler, rig().cache_folder, 0);
  const auto chosen = cuda::tune(layers, *rig().gpu, setting, library, "", {});
  const Plan plan = cuda::assemble(layers, chosen, setting, library, {});
  ASSERT_EQ(plan.launches.size(), 3);
  EXPECT_THAT(plan.launches[1].after, ElementsAre(0));
  EXPECT_THAT(plan.launches[2].after, ElementsAre(1));
}

TEST(Scan, TunesItsBody) {
  const cuda::DeviceSpec device = cuda::typical_device(rig().gpu->capability());
  cuda::Workspace workspace;
  const std::vector<int64_t> symbols = cuda::plan_symbols({2, 3}, device.multiprocessors);
  const cuda::Setting setting{device, workspace, symbols};
  const auto layers = cuda::lower(
      passes::assign_numerics(passes::optimise(lstm_graph()), Precision::kFp16), setting);
  cuda::KernelLibrary library(*rig().compiler, rig().cache_folder, 0);
  EXPECT_EQ(cuda::tune(layers, *rig().gpu, setting, library, "", {}).size(), layers.size());
}

// Launch i is layer i, and uses buffer i.
Plan plan_of(const std::vector<std::vector<int>>& after, std::vector<cuda::Repeat> repeats) {
  Plan plan{.repeats = std::move(repeats)};
  for (int i = 0; i < std::ssize(after); ++i) {
    plan.launches.push_back({.layer = i, .pointers = {{.index = i}}, .after = after[i]});
    plan.layers.push_back({.nodes = text("layer{}", i)});
    plan.buffers_bytes.emplace_back(1024);
  }
  return plan;
}

std::vector<std::string> runs_of(const Plan& plan, const Extents& symbols) {
  std::vector<std::string> runs;
  cuda::for_each_run(
      plan, cuda::Schedule(plan), cuda::plan_symbols(symbols, 1),
      [&](const cuda::Launch& launch, std::span<const int64_t>, const std::vector<int>& parents) {
        runs.push_back(
            text("{}{}", launch.layer, to_text(Extents(parents.begin(), parents.end()))));
      });
  return runs;
}

TEST(Repeats, RunAsOneChainBetweenWhatTheyNeedAndWhatNeedsThem) {
  Plan plan = plan_of({{}, {}, {0}, {1}, {2}, {0}}, {{2, 4, Dim::symbol(0)}});
  cuda::chain_repeats(plan);
  EXPECT_THAT(runs_of(plan, {2}),
              ElementsAre("0[]", "1[]", "2[1,0]", "3[2]", "2[3]", "3[4]", "4[5]", "5[0]"));
}

TEST(Repeats, NestFromTheSameLaunch) {
  const Plan plan = plan_of({{}, {0}}, {{0, 2, 2}, {0, 1, 2}});
  EXPECT_THAT(runs_of(plan, {}), ElementsAre("0[]", "0[0]", "1[1]", "0[2]", "0[3]", "1[4]"));
}

TEST(Repeats, KeepTheirBuffersForAllSteps) {
  const auto bytes = [](const Plan& plan) {
    return cuda::Schedule(plan).place_buffers(evaluate(plan.buffers_bytes, {})).total_bytes;
  };
  EXPECT_EQ(bytes(plan_of({{}, {0}, {1}}, {})), 1024);
  EXPECT_EQ(bytes(plan_of({{}, {0}, {1}}, {{1, 3, 2}})), 2048);
}

TEST(Repeats, HaveALimit) {
  const Plan plan = plan_of({{}}, {{0, 1, Dim::symbol(0)}});
  EXPECT_THAT(error_of([&] { runs_of(plan, {int64_t{1} << 40}); }),
              testing::HasSubstr("node layer0: 1099511627776 steps"));
}

TEST(Repeats, MustLieInsideEachOther) {
  const auto is_sound = [](std::vector<cuda::Repeat> repeats) {
    return cuda::has_sound_repeats(plan_of({{}, {}, {}}, std::move(repeats)));
  };
  EXPECT_TRUE(is_sound({{0, 2, 1}, {1, 2, 1}, {2, 3, 1}}));
  EXPECT_FALSE(is_sound({{0, 2, 1}, {1, 3, 1}}));
  EXPECT_FALSE(is_sound({{1, 2, 1}, {0, 1, 1}}));
  EXPECT_FALSE(is_sound({{2, 4, 1}}));
  EXPECT_FALSE(is_sound({{1, 1, 1}}));
  EXPECT_FALSE(is_sound(std::vector<cuda::Repeat>(cuda::kStepSymbols + 1, {0, 1, 1})));
}

}  // namespace
}  // namespace cuboid::test
