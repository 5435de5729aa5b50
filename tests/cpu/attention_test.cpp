#include "support/attention.hpp"

#include <gmock/gmock.h>

#include "harness.hpp"
#include "passes/pipeline.hpp"
#include "reference/evaluate.hpp"
#include "runtime/guessed_size.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

std::vector<std::string> tactics_of(const Graph& graph) {
  std::vector<std::string> tactics;
  for (const LayerReport& layer : cpu::create_program(graph, 1)->layers())
    tactics.push_back(layer.tactic.substr(0, layer.tactic.find(' ')));
  return tactics;
}

void expect_fused_and_right(const Graph& given, const Trial& trial = {}) {
  const Graph graph = passes::optimise(given);
  EXPECT_THAT(tactics_of(graph), testing::Contains("attention"));
  EXPECT_EQ(disagreement(graph, trial), "");
}

TEST(CpuAttention, SizesAroundTheTiles) {
  for_each_instruction_set([] {
    for (const auto& [queries, keys, depth, channels] :
         {std::array{1, 1, 1, 1}, {17, 60, 8, 8}, {64, 61, 5, 16}, {133, 127, 12, 7}}) {
      GraphBuilder g;
      const ValueId q = g.input({2, 1, queries, depth});
      const ValueId k = g.input({1, 2, keys, depth});
      g.output(attend(g, q, k, g.input({2, 2, keys, channels}),
                      [&](ValueId s) { return with_number(g, kMul, s, 7); }));
      expect_fused_and_right(g);
    }
  });
}

TEST(CpuAttention, EachKindOfTerm) {
  for_each_instruction_set([] {
    GraphBuilder g;
    const ValueId x = g.input({4, 2, 70, 8});
    const ValueId regions = g.cast(g.input({2, 70}, DType::kU8), DType::kF32);
    g.output(attend(g, x, x, x, [&](ValueId s) {
      return shifted_window_scores(g, g.map(kAdd, {s, g.input({4, 1, 70, 70})}), regions);
    }));
    expect_fused_and_right(g);
  });
}

// Most queries see nothing in the first block of keys, and some see nothing at all.
TEST(CpuAttention, QueriesThatSeeNoKey) {
  GraphBuilder g;
  const ValueId q = g.input({2, 2, 20, 4});
  const ValueId k = g.input({2, 2, 130, 4});
  const ValueId mask = with_number(g, kLess, g.input({2, 1, 20, 130}), -0.98);
  g.output(masked_attention(g, q, k, k, mask));
  g.output(twice_masked_attention(g, q, g.relu(k), k, mask));
  for (const double masked : {-HUGE_VAL, -3.4028234e38}) {
    g.output(attend(g, g.input({2, 2, 20, 4}), k, k,
                    [&](ValueId s) { return g.map(kSelect, {mask, s, g.scalar(masked, 4)}); }));
  }
  expect_fused_and_right(g);
}

TEST(CpuAttention, ANanReachesOnlyTheQueriesThatSeeIt) {
  GraphBuilder g;
  const ValueId q = g.input({2, 20, 4});
  const ValueId k = g.input({2, 70, 4});
  g.output(attend(g, q, k, g.input({2, 70, 4})));
  std::vector<Tensor> inputs = random_inputs(g);
  inputs[0].set_real(5, NAN);
  inputs[1].set_real(300, NAN);
  for_each_instruction_set([&] { expect_fused_and_right(g, {.inputs = inputs}); });
}

TEST(CpuAttention, HeadsAreSplitAndJoinedWithoutCopies) {
  GraphBuilder g;
  g.output(self_attention(g, g.input({2, 19, 24}), 3));
  EXPECT_THAT(tactics_of(passes::optimise(g)),
              testing::ElementsAre("blocked", "attention", "blocked"));
  expect_fused_and_right(g);
}

TEST(CpuAttention, ViewsThatOthersReadOrStridesCannotExpress) {
  GraphBuilder g;
  const ValueId q = g.transpose(g.input({3, 8, 2, 5}), {2, 0, 3, 1});
  const ValueId k = g.reshape(g.transpose(g.input({3, 2, 8, 7}), {1, 0, 3, 2}), {2, 3, 8, 7});
  const ValueId keys = with_last_two_swapped(g, k);
  const ValueId y = g.transpose(attend(g, q, keys, keys), {0, 2, 1, 3});
  g.output(g.reshape(g.transpose(g.reshape(y, {3, 2, 5, 8}), {1, 0, 2, 3}), {30, 8}));
  g.output(q);
  expect_fused_and_right(g);
}

TEST(CpuAttention, OpenAndEmptyExtents) {
  GraphBuilder g;
  const Dim tokens = g.symbol("tokens");
  const ValueId x = g.input({2, tokens, 6});
  const ValueId earlier = part_of(g, x, 1, 0, tokens - 1);
  g.output(attend(g, x, earlier, earlier));
  const auto program = cpu::create_program(passes::optimise(g), 2);
  const auto executor = program->create_executor();
  for (const int64_t count : {70, 1, 3}) {
    const std::vector<Tensor> inputs = random_inputs(g, 1, {&count, 1});
    EXPECT_EQ(difference(run_guarded(g, *executor, inputs), reference::evaluate(g, inputs)), "");
  }
}

TEST(CpuAttention, AGuessedSizeMindsTheSquareOfTheTokens) {
  GraphBuilder g;
  const Shape shape = {g.symbol("d"), g.symbol("h"), g.symbol("w"), 8};
  const ValueId x = g.reshape(g.input(shape), {shape[0] * shape[1] * shape[2], 8});
  g.output(attend(g, x, x, x));
  EXPECT_LE(element_count(guess_symbols(passes::optimise(g))), 1 << 14);
}

TEST(CpuGelu, FollowsALinearLayerInEachSpelling) {
  for_each_instruction_set([] {
    for (const double root : {std::sqrt(2.0), 1.5}) {
      GraphBuilder g;
      const ValueId x = linear(g, g.input({1, 13, 640}), 20);
      const ValueId gate = with_number(g, kAdd, g.map(kErf, {with_number(g, kDiv, x, root)}), 1);
      const ValueId y = root == 1.5 ? g.map(kMul, {with_number(g, kMul, x, 0.5), gate})
                                    : with_number(g, kMul, g.map(kMul, {x, gate}), 0.5);
      g.output(g.map(kAdd, {y, g.input({1, 13, 20})}));
      EXPECT_EQ(disagreement(passes::optimise(g), {.tolerance = 2e-6}), "");
    }
  });
}

TEST(CpuRowNorm, AnyWidthAndALargeMean) {
  for_each_instruction_set([] {
    for (const int64_t width : {2, 16, 37}) {
      GraphBuilder g;
      const ValueId x = g.input({500, width});
      const ValueId normed = g.add(Norm{.axes = {1}, .epsilon = 0.01}, {x});
      g.output(g.map(kAdd, {g.map(kMul, {normed, g.random({1, width})}), x}));
      g.output(unit_rows(g, g.relu(x), 0.5));
      EXPECT_EQ(disagreement(passes::optimise(g)), "");
    }
  });
  GraphBuilder g;
  g.output(g.add(RowNorm{}, {g.input({1, 4})}));
  const std::vector<Tensor> inputs = {floats({1, 4}, {1e7, 1e7 + 1, 1e7, 1e7 + 1})};
  const auto program = cpu::create_program(g, 1);
  EXPECT_EQ(values_of(run_guarded(g, *program->create_executor(), inputs)[0]),
            (std::vector<double>{-1, 1, -1, 1}));
}

}  // namespace
}  // namespace cuboid::test
