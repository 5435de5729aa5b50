#include <gmock/gmock.h>

#include "harness.hpp"
#include "ir/scan.hpp"
#include "passes/pipeline.hpp"
#include "support/scans.hpp"

namespace cuboid::test {
namespace {

TEST(Scan, AgreesWithTheReference) {
  for (const ScanExample& example : scan_examples()) {
    for (const Graph& graph : {example.graph, passes::optimise(example.graph)}) {
      for (const Extents& symbols : example.symbols) {
        const Trial trial{.inputs = random_inputs(graph, 1, symbols),
                          .may_fall_back = example.name == "corners"};  // it adds int64
        EXPECT_EQ(disagreement(graph, trial), "") << example.name << " at " << to_text(symbols);
      }
    }
  }
}

TEST(Scan, CountsTheWeightsAndTheWorkOfItsBody) {
  const auto program = cpu::create_program(passes::optimise(lstm_graph()), 1);
  EXPECT_GE(program->weight_bytes(), 4 * (5 + 8) * 32);
  std::vector<float> x(size_t{2} * 7 * 5);
  std::vector<float> y(size_t{2} * 9 * 8);
  const std::vector<const void*> inputs = {x.data()};
  const std::vector<void*> outputs = {y.data() + 32, y.data(), y.data() + 16};
  const auto executor = program->create_executor();
  executor->bind(Extents{2, 7});
  EXPECT_EQ(executor->profile({inputs, outputs}).back().flops, 7 * (2 * 2 * 8 * 32));
}

TEST(Scan, NamesTheNodeThatFailsInAStep) {
  GraphBuilder g;
  GraphBuilder body{g.new_body()};
  const ValueId index = add_body_input(body, {DType::kI64, {1}});
  add_body_output(body, body.add(Gather{0}, {body.random({3}), index}, {{"lookup"}}));
  g.output(g.add(Scan{std::make_shared<Graph>(body), 0, {0}, {0}}, {g.input({2, 1}, DType::kI64)}));
  const auto program = cpu::create_program(g, 1);
  const std::vector<Tensor> inputs = {int64s({2, 1}, {2, 3})};
  EXPECT_THAT(error_of([&] { run_guarded(g, *program->create_executor(), inputs); }),
              testing::HasSubstr("\"lookup\""));
}

}  // namespace
}  // namespace cuboid::test
