#include "support/attention.hpp"

#include <gtest/gtest.h>

#include "cuda/rig.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using enum Precision;

constexpr std::string_view kMma = "running softmax", kWgmma = "wgmma softmax",
                           kPortable = "portable softmax";

// Keeps only the tactics that are wanted, if there are any.
bool keep_any(cuda::Tactics& tactics, const std::function<bool(const cuda::Tactic&)>& is_wanted) {
  if (std::ranges::none_of(tactics.offered, is_wanted)) return false;
  std::erase_if(tactics.offered, std::not_fn(is_wanted));
  return true;
}

// The emulator keeps `count` tactics of the family, since each costs it a compilation.
auto only(std::string_view family, size_t count = 1) {
  return [=](cuda::Tactics& tactics) {
    keep_any(tactics, [&](const cuda::Tactic& tactic) { return tactic.family == family; });
    if (rig().is_emulated) tactics.offered.resize(std::min(count, tactics.offered.size()));
  };
}

Check fused(Precision precision, int capability = 0, size_t count = 1) {
  const std::string_view family = capability == 90 ? kWgmma : kMma;
  return {.precision = precision,
          .families = {std::string(family)},
          .capability = capability,
          .tamper = only(family, count)};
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

TEST(Attention, HeadsOfEachSizeThroughWgmma) {
  expect_right(plain(70, 300, 8, 8), fused(kFp16, 90));
  expect_right(plain(200, 140, 64, 64), fused(kFp16, 90, 9));
  expect_right(plain(33, 150, 136, 91), fused(kBf16, 90));
  expect_right(plain(17, 70, 384, 384), fused(kFp16, 90));
}

TEST(Attention, TilesShareTheQueriesOutUnevenly) {
  GraphBuilder g;
  const ValueId q = g.input({2, g.symbol("queries"), 16});
  const ValueId k = g.input({2, 24, 16});
  g.output(attend(g, q, k, k));
  Check check = fused(kFp16, 90);
  check.symbols = {{350}, {520}, {200}, {1}};
  check.families = {"with a spare"};
  check.tamper = [](cuda::Tactics& tactics) {
    keep_any(tactics, [](const cuda::Tactic& tactic) { return tactic.name.ends_with("spare"); });
  };
  expect_right(g, check);
}

// Float16 would round each distance to the limit.
TEST(Attention, AConstantThatIsComparedKeepsItsDigits) {
  GraphBuilder g;
  const ValueId q = g.input({1, 20, 16});
  const ValueId limit = with_number(g, kMax, g.input({1, 1, 1}), 1);
  Tensor distances(DType::kF32, {1, 20, 20});
  for (int64_t i = 0; i < distances.count(); ++i) distances.set_real(i, i % 3 == 0 ? 0.9999 : 1);
  g.output(attend(g, q, q, q, [&](ValueId s) {
    return g.map(kSelect, {g.map(kLess, {g.add_constant(distances), limit}), s, g.scalar(-100, 3)});
  }));
  expect_right(g, fused(kFp16, 86));
}

// Weights outgrow an early stage's maximum, and a mask's large number is in every score.
TEST(Attention, ScoresThatClimbOrLieFarFromZero) {
  GraphBuilder g;
  const ValueId q = g.input({2, 20, 16});
  const ValueId k = g.input({1, 300, 16});
  Tensor bias(DType::kF32, {2, 1, 300});
  for (int64_t key = 0; key < 300; ++key) {
    bias.set_real(key, 4 * std::floor(static_cast<double>(key) / 30));
    bias.set_real(300 + key, key < 150 ? std::numeric_limits<float>::lowest() : -2000);
  }
  g.output(attend(g, q, k, k, [&](ValueId s) { return g.map(kAdd, {s, g.add_constant(bias)}); }));
  expect_right(g, fused(kFp16, 86));
  expect_right(g, fused(kFp16, 90));
}

TEST(Attention, OpenKeysMayBeNone) {
  GraphBuilder g;
  const Dim tokens = g.symbol("tokens");
  const ValueId x = g.input({1, tokens, 16});
  const ValueId k = part_of(g, x, 1, 1, tokens - 1);
  g.output(attend(g, x, k, k));
  Check check = fused(kFp16, 90);
  check.symbols = {{150}, {1}};
  expect_right(g, check);
}

TEST(Attention, OpenExtentsWithHeadsAsViews) {
  GraphBuilder g;
  g.output(self_attention(g, g.input({g.symbol("batch"), g.symbol("tokens"), 32}), 2));
  Check check = fused(kFp16, 86);
  check.symbols = {{2, 37}, {1, 1}, {1, 64}};
  int launches = 0;
  check.tamper = [&](cuda::Tactics& tactics) {
    only(kMma)(tactics);
    launches +=
        tactics.offered[0].family == kMma ? static_cast<int>(tactics.offered[0].kernels.size()) : 1;
  };
  expect_right(g, check);
  EXPECT_EQ(launches, 3);
}

TEST(Attention, ShiftedWindows) {
  GraphBuilder g;
  const ValueId x = g.input({2, 2, 43, 16});
  const ValueId regions = g.cast(g.input({2, 43}, DType::kU8), DType::kF32);
  g.output(attend(g, x, x, x, [&](ValueId s) { return shifted_window_scores(g, s, regions); }));
  expect_right(g, fused(kFp16, 86));
  expect_right(g, fused(kFp16, 90));
}

TEST(Attention, QueriesThatSeeNoKey) {
  GraphBuilder g;
  const ValueId q = g.input({1, 2, 20, 8});
  const ValueId k = g.input({1, 1, 75, 8});
  const ValueId mask = with_number(g, kLess, g.input({1, 1, 20, 75}), -0.97);
  g.output(masked_attention(g, q, k, k, mask));
  g.output(twice_masked_attention(g, g.relu(q), k, k, mask));
  expect_right(g, fused(kTf32, 86));
  expect_right(g, fused(kBf16, 90));
  expect_right(g, {.tamper = only(kPortable)});
}

TEST(Attention, Float32AndHeadsTooWideForTensorCoresArePortable) {
  expect_right(plain(70, 100, 44, 150), {.families = {"portable softmax", "stored scores"}});
  expect_right(plain(5, 9, 1024, 8),
               {.precision = kFp16, .capability = 75, .tamper = only(kPortable)});
}

TEST(Transformer, PatchesAndEachSpellingOfGelu) {
  GraphBuilder g;
  const ValueId clip = g.transpose(g.input({2, 5, 3, 9, 13}), {0, 1, 3, 4, 2});
  const Window patch = {
      {.size = 2, .stride = 2}, {.size = 4, .stride = 4}, {.size = 3, .stride = 3}};
  const ValueId x = with_number(g, kMul, g.conv(clip, 24, patch), 3);
  const auto gate = [&](ScalarOp function, ValueId u) {
    return with_number(g, kAdd, g.map(function, {u}), 1);
  };
  const ValueId late = g.map(kMul, {x, gate(kErf, with_number(g, kDiv, x, std::sqrt(2)))});
  const ValueId y = with_number(g, kMul, late, 0.5);
  const ValueId z = g.map(
      kMul, {gate(kErf, with_number(g, kMul, y, std::sqrt(0.5))), with_number(g, kMul, y, 0.5)});
  const ValueId unlike = g.map(kMul, {z, gate(kErf, with_number(g, kMul, z, 0.5))});
  g.output(linear(g, g.map(kMul, {unlike, gate(kTanh, x)}), 8));
  expect_right(g, {.precision = kFp16, .families = {"patches"}, .tamper = only(kMma)});
}

TEST(Transformer, APerceptronKeepsItsHiddenLayerInRegisters) {
  GraphBuilder g;
  const ValueId x = g.input({g.symbol("batch"), 1, 5, 7, 20});
  const ValueId hidden = g.map(kSigmoid, {linear(g, x, 150)});
  g.output(g.map(kAdd, {linear(g, hidden, 20), x}));
  for (const auto& [capability, precision] : {std::pair(90, kFp16), {86, kTf32}}) {
    const std::string family = capability == 90 ? "wgmma perceptron" : "mma perceptron";
    expect_right(g, {.precision = precision,
                     .symbols = {{3}},
                     .families = {family},
                     .capability = capability,
                     .choose_for = {2000},
                     .tamper = only(family, 2)});
  }
}

// Each block has several tiles, of which the last lack rows and filters.
TEST(Transformer, LinearLayersFetchTheirResidualEarly) {
  GraphBuilder g;
  const ValueId x = g.input({1, g.symbol("tokens"), 32});
  const ValueId y = linear(g, x, 200);
  g.output(g.map(kAdd, {linear(g, g.relu(y), 200), y}));
  int early_layers = 0;
  Check check{.precision = kFp16, .symbols = {{900}}, .capability = 90, .multiprocessors = 2};
  check.tamper = [&](cuda::Tactics& tactics) {
    const auto fetches_early = [](const cuda::Tactic& tactic) {
      return tactic.kernels.back().source.find("CUBOID_EARLY_GROUPS") != std::string::npos;
    };
    if (keep_any(tactics, fetches_early)) ++early_layers;
  };
  expect_right(g, check);
  if (IsSkipped()) return;
  EXPECT_EQ(early_layers, 2);
}

TEST(RowNorm, RowsOfAnyLayoutWithEpilogues) {
  GraphBuilder g;
  const ValueId x = g.input({3, 11, 100});
  const ValueId normed = g.add(Norm{.axes = {2}}, {with_number(g, kAdd, x, 30)});
  g.output(g.map(kAdd, {g.map(kMul, {normed, g.random({1, 1, 100})}), x}));
  g.output(unit_rows(g, part_of(g, x, 2, 1, 3), 0.5));
  expect_right(g);
}

TEST(Windows, AreGatheredByTheNormsAroundThem) {
  GraphBuilder g;
  const auto norm = [&](ValueId x) {
    const ValueId normed = g.add(Norm{.axes = {3}}, {x});
    return g.map(kAdd, {g.map(kMul, {normed, g.random({1, 1, 1, 52})}), g.random({1, 1, 1, 52})});
  };
  const Change block = [&](ValueId windows) { return linear(g, windows, 52); };
  const ValueId x = g.input({1, 3, 5, 52});
  const ValueId y = g.map(kAdd, {x, through_shifted_windows(g, norm(x), block)});
  g.output(norm(y));
  g.output(in_shifted_windows(g, y, block));
  std::string names;
  expect_right(g, {.precision = kFp16, .tamper = [&](cuda::Tactics& tactics) {
                     tactics.offered.resize(1);
                     if (tactics.offered[0].name.starts_with("gather"))
                       names += tactics.offered[0].name + ";";
                   }});
  EXPECT_EQ(names, "gathering row norm;gathering row norm;gather;gather;");
}

}  // namespace
}  // namespace cuboid::test
