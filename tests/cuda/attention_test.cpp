#include "support/attention.hpp"

#include <gtest/gtest.h>

#include "cuda/rig.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using enum Precision;

// Keeps `count` tactics of the family, since each costs the emulator a compilation.
auto running_softmax(size_t count = 1) {
  return [=](cuda::Tactics& tactics) {
    if (tactics.offered.back().family == "running softmax") {
      std::erase_if(tactics.offered,
                    [](const cuda::Tactic& tactic) { return tactic.family != "running softmax"; });
    }
    if (rig().is_emulated) tactics.offered.resize(std::min(count, tactics.offered.size()));
  };
}

Check fused(Precision precision, int capability = 0, size_t count = 1) {
  return {.precision = precision,
          .families = {"running softmax"},
          .capability = capability,
          .tamper = running_softmax(count)};
}

GraphBuilder plain(int64_t queries, int64_t keys, int64_t depth, int64_t channels) {
  GraphBuilder g;
  const ValueId q = g.input({1, queries, depth});
  const ValueId k = g.input({1, keys, depth});
  g.output(attend(g, q, k, g.input({1, keys, channels}), [&](ValueId s) {
    return with_number(g, kMul, s, 4 / std::sqrt(static_cast<double>(depth)));
  }));
  return g;
}

TEST(Attention, HeadsOfEachSizeAndType) {
  expect_right(plain(70, 100, 8, 8), fused(kFp16, 75, 4));
  expect_right(plain(33, 65, 20, 91), fused(kBf16, 86));
  expect_right(plain(40, 70, 12, 64), fused(kTf32, 86));
  expect_right(plain(17, 40, 384, 384), fused(kFp16, 75));
}

TEST(Attention, OpenExtentsWithHeadsAsViews) {
  GraphBuilder g;
  g.output(self_attention(g, g.input({g.symbol("batch"), g.symbol("tokens"), 32}), 2));
  Check check = fused(kFp16, 86);
  check.symbols = {{2, 37}, {1, 1}, {1, 64}};
  int launches = 0;
  check.tamper = [&](cuda::Tactics& tactics) {
    running_softmax()(tactics);
    launches += tactics.offered[0].family == "running softmax"
                    ? static_cast<int>(tactics.offered[0].kernels.size())
                    : 1;
  };
  expect_right(g, check);
  EXPECT_EQ(launches, 3);
}

TEST(Attention, ShiftedWindows) {
  GraphBuilder g;
  const ValueId x = g.input({2, 2, 43, 16});
  const ValueId regions = g.cast(g.input({2, 43}, DType::kU8), DType::kF32);
  g.output(attend(g, x, x, x, [&](ValueId s) { return shifted_window_scores(g, s, regions); }));
  expect_right(g, fused(kFp16));
}

TEST(Attention, QueriesThatSeeNoKey) {
  GraphBuilder g;
  const ValueId q = g.input({1, 2, 20, 8});
  const ValueId k = g.input({1, 1, 75, 8});
  const ValueId mask = with_number(g, kLess, g.input({1, 1, 20, 75}), -0.97);
  g.output(masked_attention(g, q, k, k, mask));
  g.output(twice_masked_attention(g, g.relu(q), k, k, mask));
  expect_right(g, fused(kTf32, 86));
  expect_right(g, {.tamper = running_softmax()});
}

TEST(Attention, HeadsTooWideForATileStoreTheirScores) {
  expect_right(plain(5, 9, 1024, 8),
               {.precision = kFp16, .families = {"stored scores"}, .capability = 75});
}

TEST(RowNorm, RowsOfAnyLayoutWithEpilogues) {
  GraphBuilder g;
  const ValueId x = g.input({3, 11, 100});
  const ValueId normed = g.add(Norm{.axes = {2}}, {with_number(g, kAdd, x, 30)});
  g.output(g.map(kAdd, {g.map(kMul, {normed, g.random({1, 1, 100})}), x}));
  g.output(unit_rows(g, part_of(g, x, 2, 1, 3), 0.5));
  expect_right(g);
}

TEST(Windows, AreGatheredAsRows) {
  GraphBuilder g;
  const ValueId x = g.add(Norm{.axes = {3}}, {g.input({1, 3, 5, 20})});
  g.output(in_shifted_windows(g, x, [&](ValueId windows) { return linear(g, windows, 20); }));
  expect_right(
      g, {.precision = kFp16, .families = {"row norm", "gather"}, .tamper = running_softmax()});
}

}  // namespace
}  // namespace cuboid::test
