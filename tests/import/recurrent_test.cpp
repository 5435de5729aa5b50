#include "import/common/recurrent.hpp"

#include <gmock/gmock.h>

#include "import/common/elementwise.hpp"
#include "import/common/layout.hpp"
#include "reference/evaluate.hpp"
#include "support/tensors.hpp"

namespace cuboid::importer {
namespace {

using Numbers = std::vector<double>;
using Values = std::span<const Value>;

class Recur : public testing::Test {
 protected:
  Value input(const Shape& shape) {
    Graph& graph = builder.graph();
    return {builder, graph.add_input(text("x{}", graph.inputs().size()), {DType::kF32, shape})};
  }
  Graph graph_of(Value result) {
    Graph graph = builder.graph();
    graph.add_output("y", result.id());
    return without_dead_nodes(graph);
  }
  Numbers run(Value result, const std::vector<Tensor>& feeds) {
    return test::values_of(reference::evaluate(graph_of(result), feeds).front());
  }
  // Appends each item to the state as a decimal digit.
  StepResults digits(Value x, bool reverse) {
    return recur({{builder.constant(test::floats({2}, {0, 9}))}, {{x, -1}}, 1, reverse},
                 [&](Values states, Values items) {
                   const Value next = (states[0] * builder.scalar(10, DType::kF32)) + items[0];
                   return StepResults{{next}, {next}};
                 });
  }

  GraphBuilder builder;
  Dim t = Dim::symbol(builder.graph().add_symbol("t"));
  Tensor rows = test::floats({2, 3}, {1, 2, 3, 4, 5, 6});
};

TEST_F(Recur, GivesTheSameUnrolledAndScanned) {
  for (const Value x : {input({2, 3}), input({2, t})}) {
    const StepResults forward = digits(x, false);
    const StepResults backward = digits(x, true);
    EXPECT_EQ(run(forward.states[0], {rows, rows}), (Numbers{123, 9456}));
    EXPECT_EQ(run(forward.outputs[0], {rows, rows}), (Numbers{1, 12, 123, 94, 945, 9456}));
    EXPECT_EQ(run(backward.states[0], {rows, rows}), (Numbers{321, 9654}));
    EXPECT_EQ(run(backward.outputs[0], {rows, rows}), (Numbers{321, 32, 3, 9654, 965, 96}));
    EXPECT_EQ(to_text(graph_of(forward.states[0])).find("Scan") != std::string::npos,
              x.extent(1) == t);
  }
}

TEST_F(Recur, DoesNotGrowWithTheLength) {
  EXPECT_EQ(graph_of(digits(input({2, 100'000}), false).states[0]).nodes().size(), 3);
}

TEST_F(Recur, ComputesOnceWhatNoStepChanges) {
  const Value x = input({2, t});
  const Value scale = input({2});
  const StepResults results = recur({.sequences = {{x, 1}}}, [&](Values, Values items) {
    const Value negated = unary(ScalarOp::kNeg, scale);
    return StepResults{.outputs = {items[0] * negated, negated}};
  });
  const std::vector<Tensor> feeds = {rows, test::floats({2}, {1, 10})};
  EXPECT_EQ(run(results.outputs[0], feeds), (Numbers{-1, -40, -2, -50, -3, -60}));
  EXPECT_EQ(run(results.outputs[1], feeds), (Numbers{-1, -10, -1, -10, -1, -10}));
  const Scan& scan = *builder.graph().producer(results.outputs[0].id()).as<Scan>();
  EXPECT_THAT(to_text(*scan.body), testing::Not(testing::HasSubstr("neg")));
}

TEST_F(Recur, Nests) {
  const StepResults results = recur({.sequences = {{input({t, 2, t}), 0}}}, [&](Values, Values x) {
    return StepResults{.outputs = digits(x[0], false).states};
  });
  EXPECT_EQ(run(results.outputs[0], {test::floats({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8})}),
            (Numbers{12, 934, 56, 978}));
}

TEST_F(Recur, RefusesAStateThatGrows) {
  const auto grow = [](Values states, Values items) {
    return StepResults{{concat({states[0], items[0]}, 0)}};
  };
  EXPECT_THAT(test::error_of([&] { recur({{input({2})}, {{input({t, 2}), 0}}}, grow); }),
              testing::HasSubstr("before and after a step"));
}

}  // namespace
}  // namespace cuboid::importer
