#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cuda/compile/assembly.hpp"
#include "cuda/exec/program.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/rig.hpp"
#include "import/import.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"
#include "runtime/context.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

Graph imported(const char* name) {
  return try_import(text("{}/{}/model.onnx", CUBOID_CASES, name), {}).graph;
}

Context context_for(const Graph& graph) {
  const cuda::DeviceSpec device = cuda::typical_device(rig().gpu->capability());
  cuda::Workspace workspace;
  const std::vector<int64_t> symbols = cuda::plan_symbols({}, device.multiprocessors);
  const cuda::Setting setting{device, workspace, symbols};
  const auto layers =
      cuda::lower(passes::assign_numerics(passes::optimise(graph), Precision::kFp32), setting);
  std::vector<const cuda::Tactic*> chosen;
  for (const auto& layer : layers) chosen.push_back(&cuda::best_by_rule(layer.tactics));
  cuda::KernelLibrary library(*rig().compiler, rig().cache_folder, 0);
  return Context(std::make_shared<Engine>(
      Engine{.signature = callers_view(graph.signature()),
             .device = rig().gpu,
             .program = cuda::create_program(cuda::assemble(layers, chosen, setting, library, {}),
                                             graph.signature(), rig().gpu)}));
}

TEST(RoiAlign, TakesBoxesOfAnySizeAndPlace) {
  GraphBuilder g;
  const ValueId x = g.conv(g.input({2, 7, 9, 8}), 12, Window(2));
  const ValueId boxes = g.add_constant(floats(
      {5, 4}, {1, 2, 15, 11, -6, -3, 5, 30, 4, 4, 4.5, 4.25, 9, 9, 2, 3, -1e3, -9, 2e3, 1e30}));
  const ValueId images = g.add_constant(int64s({5}, {0, 1, 1, 0, 1}));
  g.output(g.add(RoiAlign{2, 3, 0, 0.5}, {x, boxes, images}));
  g.output(g.add(RoiAlign{3, 2, 2, 0.5, false, true}, {x, boxes, images}));
  expect_right(g, {.precision = Precision::kFp16});
}

TEST(Suppress, GoesOnAcrossBlocksOfBoxes) {
  constexpr int64_t kLength = 600;
  GraphBuilder g;
  const ValueId boxes = g.input({2, kLength, 6});
  const ValueId groups = g.input({2, kLength}, DType::kI32);
  for (const int64_t most : {40, 700})
    g.output(g.add(Suppress{most}, {boxes, groups, g.scalar(0.25)}));
  Tensor corners = random_tensor(DType::kF32, {2, kLength, 6}, 1, 0, 4);
  for (int64_t i = 0; i < corners.count(); ++i) {
    if (i % 6 >= 3) corners.set_real(i, corners.real(i - 3) + 1 + corners.real(i));
  }
  Tensor labels = random_tensor(DType::kI32, {2, kLength}, 2, 0, 3);
  for (int64_t i = kLength + 300; i < labels.count(); ++i) labels.set_integer(i, -1);
  expect_right(g, {.inputs = {corners, labels}});
}

TEST(Counts, AreReadAfterTheRun) {
  const Graph graph = imported("onnx_nms_people");
  Context context = context_for(graph);
  for (const double best : {0.3, 0.1}) {
    const std::vector inputs = {random_tensor(DType::kF32, {1, 20, 4}, 1),
                                random_tensor(DType::kF32, {1, 1, 20}, 2, 0, best)};
    const auto expected =
        cut_to_counts(graph.signature().counts, reference::evaluate(graph, inputs));
    EXPECT_EQ(expected.at(0).count() > 0, best > 0.2);
    EXPECT_EQ(difference(context.run(inputs), expected), "");
  }
}

TEST(Counts, AFailedCheckOutlastsLaterRuns) {
  Context context = context_for(imported("onnx_slice_at_given_corner"));
  const Tensor x = random_tensor(DType::kF32, {1, 1, 8, 9, 10}, 1);
  const std::vector outside = {x, int64s({3}, {0, 7, 0})};
  const std::vector inside = {x, int64s({3}, {4, 5, 6})};
  EXPECT_THAT(error_of([&] { context.run(outside); }), testing::HasSubstr("along axis 3"));
  context.enqueue(context.upload(context.prepare(outside).bindings()), nullptr);
  EXPECT_THAT(error_of([&] { context.run(inside); }), testing::HasSubstr("out of range"));
  EXPECT_EQ(error_of([&] { context.run(inside); }), "no error");
}

}  // namespace
}  // namespace cuboid::test
