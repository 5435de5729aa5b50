#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

std::vector<double> awkward_numbers() {
  std::vector<double> values = {NAN};
  for (const double size : {0.0, 1e-30, 1e-6, 0.3465, 0.5, 1.0, 1.5, 2.5, 4.0, 17.0, 80.0, 88.5,
                            89.0, 300.0, 8388609.0, 3e38, HUGE_VAL}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

// Element by element, as a tolerance on the largest would hide the small ones.
void expect_each_close(const Graph& graph, const std::vector<Tensor>& inputs) {
  const auto program = cpu::create_program(graph, 1);
  ASSERT_EQ(program->layers()[0].tactic, "map");
  const Tensor actual = run_guarded(graph, *program->create_executor(), inputs)[0];
  const Tensor expected = reference::evaluate(graph, inputs)[0];
  for (int64_t i = 0; i < expected.count(); ++i) {
    const double found = actual.real(i);
    const double wanted = expected.real(i);
    const bool is_close =
        std::isfinite(wanted) && std::abs(found - wanted) <= (1e-6 * std::abs(wanted)) + 2e-38;
    ASSERT_TRUE(found == wanted || is_close || (std::isnan(found) && std::isnan(wanted)))
        << to_text(graph) << "element " << i << " is " << found << ", not " << wanted;
  }
}

TEST(CpuMap, FunctionsOfOneFloat) {
  std::vector<double> values = awkward_numbers();
  for (int i = -1000; i < 1000; ++i) values.push_back(i * 0.0123);
  const Tensor x = floats({std::ssize(values)}, values);
  for_each_instruction_set([&] {
    for (auto op = static_cast<int>(kNeg); op <= static_cast<int>(kIsNan); ++op) {
      GraphBuilder graph;
      graph.output(graph.map(static_cast<ScalarOp>(op), {graph.input({x.count()})}));
      expect_each_close(graph, {x});
    }
    for (const DType type : {DType::kF16, DType::kBF16, DType::kI8, DType::kU16, DType::kBool}) {
      GraphBuilder graph;
      graph.output(graph.cast(graph.input({x.count()}), type));
      expect_each_close(graph, {x});
    }
  });
}

TEST(CpuMap, FunctionsOfTwoFloats) {
  const std::vector<double> values = awkward_numbers();
  const int64_t count = std::ssize(values);
  for_each_instruction_set([&] {
    for (auto op = static_cast<int>(kAdd); op <= static_cast<int>(kLessEqual); ++op) {
      GraphBuilder graph;
      graph.output(
          graph.map(static_cast<ScalarOp>(op), {graph.input({count, 1}), graph.input({1, count})}));
      expect_each_close(graph, {floats({count, 1}, values), floats({1, count}, values)});
    }
  });
}

TEST(CpuMap, EveryBroadcast) {
  Expr expr;
  const int a = expr.operand(0, DType::kF32);
  const int b = expr.cast(expr.operand(1, DType::kU8), DType::kF32);
  const int c = expr.operand(2, DType::kF32);
  const int sum = expr.apply(kAdd, expr.apply(kMul, a, b), c);
  const int is_negative = expr.apply(kNot, expr.apply(kLessEqual, expr.real(0, DType::kF32), sum));
  expr.apply(kSelect, is_negative, expr.apply(kPow, a, expr.real(3, DType::kF32)), sum);
  for (const Extents& extents :
       {Extents{3, 7, 301, 5}, Extents{2, 3, 5, 700}, Extents{5, 2, 3, 1}}) {
    for (int mask = 0; mask < 16; ++mask) {
      Shape some = to_shape(extents);
      Shape others = some;
      for (int axis = 0; axis < 4; ++axis) ((mask >> axis & 1) != 0 ? some : others)[axis] = 1;
      GraphBuilder graph;
      graph.output(graph.add(
          Map{expr}, {graph.input(some), graph.input(others, DType::kU8), graph.input(others)}));
      EXPECT_EQ(disagreement(graph), "");
    }
  }
}

TEST(CpuMap, IntegersStayExact) {
  for (const DType type : {DType::kI8, DType::kU8, DType::kI16, DType::kI32, DType::kI64}) {
    for (const ScalarOp op : {kAdd, kSub, kMul, kMax, kLess, kAnd}) {
      GraphBuilder graph;
      Expr expr;
      const int a = expr.cast(expr.operand(0, type), DType::kI32);
      expr.apply(op, a, expr.cast(expr.operand(1, type), DType::kI32));
      const std::vector<ValueId> inputs = {graph.input({3}, type), graph.input({3}, type)};
      graph.output(graph.add(Map{expr}, inputs));
      graph.output(graph.map(op, inputs));
      const Tensor x = Tensor::of_integers(type, {3}, Extents{127, -128, (1 << 24) + 1});
      const Tensor y = Tensor::of_integers(type, {3}, Extents{100, 77, 1 << 24});
      EXPECT_EQ(disagreement(graph, {.inputs = {x, y}, .may_fall_back = true}), "");
    }
  }
}

TEST(CpuReduce, EveryChoiceOfAxes) {
  for (const Extents& extents :
       {Extents{2, 3, 1500, 5}, Extents{3, 1, 130, 70}, Extents{2, 1100, 3, 2}}) {
    for (int mask = 0; mask < 16; ++mask) {
      std::vector<int> axes;
      for (int axis = 0; axis < 4; ++axis) {
        if ((mask >> axis & 1) != 0) axes.push_back(axis);
      }
      GraphBuilder graph;
      const ValueId x = graph.input(to_shape(extents));
      for (int kind = 0; kind < 4; ++kind)
        graph.output(graph.add(Reduce{static_cast<Reduce::Kind>(kind), axes}, {x}));
      const ValueId scale = graph.add(NormCoefficients{{.axes = axes}}, {x});
      graph.output(scale);
      graph.output(scale + 1);
      EXPECT_EQ(disagreement(graph, {.inputs = {random_tensor(DType::kF32, extents, 1, -1, 2)}}),
                "");
    }
  }
}

TEST(CpuNorm, GroupsUnderALargeMean) {
  for_each_instruction_set([] {
    for (const Norm& norm :
         {Norm{{1, 2}, 3, 1}, Norm{{1, 2}, 3, 3}, Norm{{2, 3}, 1, 2}, Norm{{3}, 1, 4}}) {
      const Extents extents = {2, 8, 333, 6};
      const int64_t channels = extents[*norm.channel_axis];
      GraphBuilder graph;
      const ValueId scale = graph.add(
          NormCoefficients{norm},
          {graph.input(to_shape(extents)), graph.random({channels}), graph.random({channels})});
      graph.output(scale);
      graph.output(scale + 1);
      EXPECT_EQ(
          disagreement(graph, {.inputs = {random_tensor(DType::kF32, extents, 1, 9999, 10001)}}),
          "");
    }
  });
}

TEST(CpuKernels, AlongOneAxis) {
  for_each_instruction_set([] {
    for (const Extents& extents : {Extents{3, 37, 16}, Extents{70, 3, 99}}) {
      Tensor values = random_tensor(DType::kF32, extents, 1, -60, 60);
      values.set_real(5, NAN);
      values.set_real(200, -HUGE_VAL);
      for (int axis = 0; axis < 3; ++axis) {
        GraphBuilder graph;
        const ValueId x = graph.input(to_shape(extents));
        const ValueId tied = graph.map(kRound, {x});
        graph.output(graph.add(Reduce{Reduce::Kind::kMax, {axis}}, {x}));
        for (const bool flag : {false, true}) {
          graph.output(graph.add(Softmax{axis, flag}, {graph.map(kNeg, {graph.map(kNeg, {x})})}));
          graph.output(graph.add(ArgReduce{axis, flag, false}, {tied}));
          graph.output(graph.add(ArgReduce{axis, flag, true}, {tied}));
        }
        EXPECT_EQ(disagreement(graph, {.inputs = {values}}), "");
      }
    }
  });
}

TEST(CpuKernels, DataMovementInEveryElementSize) {
  Dice dice(1);
  for (int round = 0; round < 100; ++round) {
    const DType type = std::array{DType::kU8, DType::kF16, DType::kF32, DType::kI64}[round % 4];
    const int rank = static_cast<int>(dice.between(1, 5));
    const int axis = static_cast<int>(dice.between(0, rank - 1));
    Extents extents;
    std::vector<int> permutation;
    Slice slice;
    Pad pad{static_cast<Pad::Mode>(round % 5)};
    Shape expanded;
    Extents index_extents;
    for (int i = 0; i < rank; ++i) {
      const int64_t extent =
          rank <= 2 ? dice.one_of({1, 3, 33, 260}) : dice.one_of({1, 2, 3, rank == 3 ? 40 : 7});
      extents.push_back(extent);
      permutation.insert(permutation.begin() + dice.between(0, i), i);
      const int64_t step = dice.one_of({1, 1, 2, -1, -3});
      const int64_t start = dice.coin() ? 0 : dice.between(0, extent - 1);
      slice.ranges.push_back({start, 1 + ((step > 0 ? extent - 1 - start : -start) / step), step});
      pad.before.emplace_back(dice.one_of({0, 0, 1, 4}));
      pad.after.emplace_back(dice.one_of({0, 0, 2}));
      expanded.emplace_back(extent == 1 ? 3 : extent);
      index_extents.push_back(i == axis ? 4 : dice.one_of({1, 1, extent}));
    }
    GraphBuilder graph;
    const ValueId x = graph.input(to_shape(extents), type);
    graph.output(graph.transpose(x, permutation));
    graph.output(graph.add(slice, {x}));
    graph.output(graph.add(Expand{expanded}, {x}));
    graph.output(pad.mode == Pad::Mode::kConstant ? graph.add(pad, {x, graph.scalar(7, 0, type)})
                                                  : graph.add(pad, {x}));
    const auto limit = static_cast<double>(extents[axis]);
    const ValueId gathered =
        graph.add(Gather{axis}, {x, graph.random(index_extents, -limit, limit, DType::kI64)});
    graph.output(graph.add(Concat{axis}, {x, gathered, x}));
    EXPECT_EQ(disagreement(
                  graph, {.inputs = {random_tensor(type, extents, round, 0, 250)}, .tolerance = 0}),
              "");
  }
}

}  // namespace
}  // namespace cuboid::test
