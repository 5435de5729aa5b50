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

TEST(Scans, DropAStateThatOnlyFeedsItself) {
  GraphBuilder g;
  GraphBuilder body{g.new_body()};
  std::vector<ValueId> in;
  for (int i = 0; i < 5; ++i) in.push_back(add_body_input(body, {DType::kF32, {2}}));
  add_body_output(body, body.map(ScalarOp::kAdd, {in[0], in[3]}));
  add_body_output(body, body.map(ScalarOp::kAdd, {in[1], in[2]}));
  add_body_output(body, body.map(ScalarOp::kSub, {in[2], in[4]}));
  const ValueId start = g.input({2});
  const std::vector<ValueId> operands = {start, start, start, g.input({5, 2}), g.input({2, 5})};
  g.output(g.add(Scan{std::make_shared<Graph>(body), 3, {0, 1}}, operands) + 1);
  EXPECT_EQ(optimised(g), "Scan{states=2 sequence_axes=[1]}");
}

// The ops of the graph, then those of the body, when each step adds layer(item) to its state.
std::string projected(const Shape& item, int time_axis,
                      const std::function<ValueId(GraphBuilder&, ValueId)>& layer) {
  GraphBuilder g;
  Shape sequence = item;
  sequence.insert(sequence.begin() + time_axis, g.symbol("t"));
  GraphBuilder body{g.new_body()};
  const ValueId state = add_body_input(body, {DType::kF32, item});
  const ValueId term = layer(body, add_body_input(body, {DType::kF32, item}));
  add_body_output(body, body.map(ScalarOp::kTanh, {body.map(ScalarOp::kAdd, {state, term})}));
  g.output(g.add(Scan{std::make_shared<Graph>(body), 1, {time_axis}},
                 {g.input(item), g.input(sequence)}));
  const Graph result = checked_optimise(g, {5});
  return op_names(result) + ": " + op_names(*scan_in(result).as<Scan>()->body);
}

TEST(Scans, ProjectAllItemsAtOnce) {
  const auto dense = [](GraphBuilder& g, ValueId x) {
    return g.add(MatMul{}, {x, g.random({3, 3})});
  };
  const auto conv = [](GraphBuilder& g, ValueId x) { return g.conv(x, 3, window_of({3}, 1, 1)); };
  for (const int time_axis : {0, 1}) {
    EXPECT_EQ(projected({2, 3}, time_axis, dense), "Reshape Conv Reshape Scan: Map");
    EXPECT_EQ(projected({2, 4, 3}, time_axis, conv), "Reshape Conv Reshape Scan: Map");
  }
  EXPECT_EQ(projected({2, 3}, 2, dense), "Scan: Conv+");
  EXPECT_EQ(projected({2, 4, 3}, 2, conv), "Scan: Conv+");
}

TEST(Scans, KeepProductsThatTheStepsCannotShare) {
  const auto square = [](GraphBuilder& g, ValueId x) { return g.add(MatMul{}, {x, x}); };
  const auto one_each = [](GraphBuilder& g, ValueId x) {
    return g.add(MatMul{}, {x, g.random({2, 3, 3})});
  };
  EXPECT_EQ(projected({3, 3}, 0, square), "Scan: MatMul+");
  EXPECT_EQ(projected({2, 4, 3}, 0, one_each), "Scan: MatMul+");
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
