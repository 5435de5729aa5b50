#include <gmock/gmock.h>

#include "ir/scan.hpp"
#include "passes/optimised.hpp"
#include "support/scans.hpp"

namespace cuboid::test {
namespace {

const Node& scan_in(const Graph& graph) {
  return *std::find_if(graph.nodes().begin(), graph.nodes().end(),
                       [](const Node& node) { return node.as<Scan>() != nullptr; });
}

TEST(Scans, ComputeTheSame) {
  for (const ScanExample& example : scan_examples()) {
    SCOPED_TRACE(example.name);
    for (const Extents& symbols : example.symbols) checked_optimise(example.graph, symbols);
  }
}

TEST(Scans, TakeConstantWeightsIntoAFusedBody) {
  const Graph result = checked_optimise(lstm_graph(), {2, 3});
  EXPECT_EQ(scan_in(result).inputs.size(), 3);
  EXPECT_EQ(op_names(*scan_in(result).as<Scan>()->body), "Conv+ Slice Slice Slice Map Slice Map");
}

TEST(Scans, DropWhatNothingReads) {
  const Graph result = checked_optimise(corners_example().graph, {3});
  const Scan& scan = *scan_in(result).as<Scan>();
  EXPECT_THAT(scan.output_axes, testing::ElementsAre(1, 0, 0, 1));
  EXPECT_EQ(op_names(*scan.body), "Map Map");
}

TEST(Scans, ComputeHalvesInFloat32) {
  const Graph result = checked_optimise(lstm_graph(DType::kF16), {2, 3}, 4e-3);
  EXPECT_THAT(op_names(*scan_in(result).as<Scan>()->body), testing::HasSubstr("Conv+"));
}

TEST(Scans, WithDifferentBodiesAreNotShared) {
  GraphBuilder g;
  const ValueId x = g.input({3, 2});
  for (const ScalarOp op : {ScalarOp::kSin, ScalarOp::kCos}) {
    GraphBuilder body{g.new_body()};
    add_body_output(body, body.map(op, {add_body_input(body, {DType::kF32, {2}})}));
    g.output(g.add(Scan{std::make_shared<Graph>(body), 0, {0}, {0}}, {x}));
  }
  EXPECT_EQ(optimised_ops(g), "Scan Scan");
}

}  // namespace
}  // namespace cuboid::test
