#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <set>

#include "base/text.hpp"
#include "cuda/exec/backend.hpp"
#include "cuda/networks.hpp"
#include "cuda/rig.hpp"

namespace cuboid::test {
namespace {

using enum Precision;

// Spares the emulator the families that other cases hold.
void keep_staging_families(cuda::Tactics& tactics) {
  const auto is_other = [](const cuda::Tactic& tactic) {
    return tactic.family != "staged" && tactic.family != "halo" && tactic.family != "sweep";
  };
  const auto is_unfused = [](const cuda::Tactic& tactic) {
    return !tactic.name.starts_with("pooling");
  };
  for (const auto is_spared : {+is_other, +is_unfused}) {
    if (rig().is_emulated && !std::ranges::all_of(tactics.offered, is_spared))
      std::erase_if(tactics.offered, is_spared);
  }
}

// For the rig's GPU, and then for one that has no wgmma.
void expect_right_also_on(int capability, const Graph& graph, Check check) {
  expect_right(graph, check);
  check.capability = capability;
  check.tamper = keep_staging_families;
  expect_right(graph, check);
}

struct ConvCase {
  std::string name;
  Extents x;
  int64_t filters;
  Window window;
  std::vector<std::string> families;
  int64_t groups = 1;
  Precision precision = kFp16;
  bool is_transposed = false;
  int capability = 0;
  void (*tamper)(cuda::Tactics&) = nullptr;
};

void PrintTo(const ConvCase& given, std::ostream* out) { *out << given.name; }

class Convolution : public testing::TestWithParam<ConvCase> {};

TEST_P(Convolution, WithBiasResidualAndRelu) {
  const ConvCase& given = GetParam();
  GraphBuilder g;
  const ValueId x = g.input(to_shape(given.x));
  const ValueId y = given.is_transposed
                        ? transposed_conv(g, x, given.filters, given.window, given.groups)
                        : g.conv(x, given.filters, given.window, given.groups);
  const ValueId residual = g.input(g.shape(y));
  g.output(g.relu(g.map(ScalarOp::kAdd, {biased(g, y), residual})));
  expect_right(g, {.precision = given.precision,
                   .families = given.families,
                   .capability = given.capability,
                   .tamper = given.tamper});
}

std::vector<ConvCase> conv_cases() {
  const Window cube = window_of({3, 3, 3}, 1, 1);
  const Window uneven = {axis(2, 1, 1, 0), axis(3, 1, 0, 2), axis(4, 1, 3, 1)};
  const Window strided = {axis(3, 2, 1, 0), axis(3, 2, 0, 1), axis(5, 3, 2, 1)};
  const Window point = window_of({1, 1, 1});
  const std::vector<std::string> all = {"mma", "wgmma", "marching"};
  const std::vector<std::string> sliding = {"sliding", "TMA"};
  return {
      {"below_a_tile", {1, 2, 3, 5, 16}, 16, cube, all},
      {"one_past_a_tile", {1, 3, 17, 9, 32}, 32, cube, all},
      {"uneven_window", {2, 3, 5, 7, 24}, 40, uneven, all},
      {"odd_channels", {1, 3, 4, 9, 45}, 54, cube, all},
      {"three_chunks", {2, 2, 5, 13, 144}, 24, uneven, sliding},
      {"dilated_wide",
       {1, 4, 9, 21, 32},
       16,
       {axis(2, 1, 0, 2, 2), axis(3, 1, 2, 3, 2), axis(3, 1, 3, 5, 4)},
       sliding},
      {"unpadded", {2, 3, 4, 11, 64}, 32, window_of({3, 3, 3}), sliding},
      {"strided", {2, 6, 9, 20, 16}, 24, strided, all},
      {"dilated",
       {1, 7, 9, 11, 5},
       5,
       {axis(3, 1, 2, 2, 2), axis(3, 1, 3, 3, 3), axis(3, 1, 4, 4, 4)},
       {"marching"}},
      {"dilated_and_strided",
       {1, 5, 9, 8, 16},
       8,
       {axis(2, 1, 0, 1, 3), axis(3, 2, 1, 2, 2), axis(1, 2, 0, 0)},
       {"wgmma"}},
      {"pointwise", {3, 2, 8, 11, 80}, 144, point, all},
      {"temporal",
       {2, 9, 4, 6, 8},
       16,
       {axis(7, 4, 3, 3), axis(1, 1, 0, 0), axis(1, 1, 0, 0)},
       {"marching"}},
      {"deep_and_small", {1, 2, 3, 3, 200}, 72, cube, {"split"}},
      {"wide",
       {1, 1, 15, 20, 64},
       264,
       {axis(1, 1, 0, 0), axis(1, 1, 0, 0), axis(2, 1, 1, 0)},
       all},
      {"stem",
       {1, 6, 19, 22, 3},
       16,
       {axis(3, 2, 1, 1), axis(7, 2, 2, 3), axis(5, 2, 2, 2)},
       {"space to depth", "unfolded", "marching gathering"}},
      {"one_channel", {2, 4, 9, 10, 1}, 32, cube, {"unfolded"}},
      {"two_axes", {3, 9, 11, 32}, 48, window_of({3, 3}, 1, 1), all},
      {"linear", {3, 1000}, 70, {}, {"wgmma"}},
      {"four_axes", {1, 3, 4, 2, 5, 8}, 8, window_of({2, 3, 1, 3}, 1, 1), {"mma"}},
      {"groups_of_16", {1, 3, 5, 6, 48}, 24, cube, {"mma", "marching"}, 3},
      {"groups_of_4", {1, 3, 5, 6, 32}, 32, cube, {"joined", "marching"}, 8},
      {"depthwise", {2, 5, 7, 9, 54}, 54, cube, {"depthwise", "marching"}, 54},
      {"depthwise_strided", {1, 7, 9, 14, 24}, 24, strided, {"depthwise", "marching"}, 24},
      {"groups_of_32", {1, 3, 9, 6, 96}, 96, uneven, {"marching"}, 3},
      {"two_filters_a_channel", {1, 3, 9, 6, 20}, 40, cube, {"marching"}, 20},
      {"depthwise_wide_window", {1, 6, 5, 8, 8}, 8, window_of({5, 5, 5}, 1, 2), {"depthwise"}, 8},
      {"depthwise_fp32", {1, 6, 5, 8, 7}, 7, uneven, {"depthwise"}, 7, kFp32},
      {"transposed_2x2x2",
       {2, 2, 3, 5, 32},
       16,
       window_of({2, 2, 2}, 2),
       {"interleaved wgmma"},
       1,
       kFp16,
       true},
      {"transposed_padded",
       {1, 3, 4, 5, 16},
       3,
       {axis(3, 2, 1, 0), axis(2, 3, 0, -1), axis(3, 1, 3, 1, 2)},
       {"interleaved"},
       1,
       kFp16,
       true},
      {"transposed_groups",
       {1, 3, 4, 5, 6},
       9,
       {axis(4, 2, 1, 1), axis(2, 2, 0, 0, 2), axis(1, 1, 0, 0)},
       {},
       3,
       kFp32,
       true},
      {"transposed_grown",
       {1, 4, 5, 8},
       8,
       {axis(3, 2, -1, 0), axis(2, 2, 1, -1)},
       {"mma"},
       1,
       kFp16,
       true},
      {"fp32", {2, 3, 5, 7, 21}, 70, strided, {"portable"}, 1, kFp32},
      {"fp32_narrow", {1, 4, 9, 17, 5}, 5, cube, {"portable"}, 1, kFp32},
      {"tf32", {1, 3, 5, 7, 21}, 24, uneven, {"mma"}, 1, kTf32},
      {"bf16", {1, 3, 5, 7, 24}, 16, cube, all, 1, kBf16},
      {"before_tensor_cores", {1, 2, 5, 7, 12}, 20, cube, {"portable"}, 1, kFp16, false, 61},
  };
}

INSTANTIATE_TEST_SUITE_P(Shapes, Convolution, testing::ValuesIn(conv_cases()),
                         [](const auto& given) { return given.param.name; });

std::vector<ConvCase> cases_of_each_generation() {
  const Window uneven = {axis(2, 1, 1, 0), axis(3, 1, 0, 2), axis(2, 1, 1, 1)};
  const std::vector<std::string> all = {"mma", "staged", "halo", "sweep", "wgmma", "marching"};
  std::vector<ConvCase> cases;
  for (const auto& [capability, precision] : {std::pair(75, kFp16),
                                              {75, kTf32},
                                              {80, kBf16},
                                              {86, kFp16},
                                              {86, kTf32},
                                              {89, kFp16},
                                              {90, kFp16},
                                              {90, kTf32}}) {
    cases.push_back({text("sm_{}_{}", capability, name_of(precision)),
                     {1, 2, 5, 7, 43},
                     40,
                     uneven,
                     all,
                     1,
                     precision,
                     false,
                     capability});
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(EachGpu, Convolution, testing::ValuesIn(cases_of_each_generation()),
                         [](const auto& given) { return given.param.name; });

// Some shapes again, for the families that stand in for Hopper's: with cp.async and without.
std::vector<ConvCase> cases_without_wgmma() {
  std::vector<ConvCase> cases;
  for (ConvCase given : conv_cases()) {
    const std::set<std::string> kept = {"one_past_a_tile", "odd_channels",     "dilated",
                                        "strided",         "pointwise",        "deep_and_small",
                                        "one_channel",     "two_axes",         "four_axes",
                                        "groups_of_16",    "transposed_padded"};
    if (!kept.contains(given.name)) continue;
    given.capability = given.precision == kFp16 && cases.size() % 2 == 0 ? 75 : 86;
    given.tamper = keep_staging_families;
    cases.push_back(given);
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(WithoutWgmma, Convolution, testing::ValuesIn(cases_without_wgmma()),
                         [](const auto& given) { return given.param.name; });

// Some shapes again in TF32, whose vectors hold half the channels.
std::vector<ConvCase> cases_in_tf32() {
  const std::set<std::string> emulated = {"strided", "dilated", "depthwise_strided",
                                          "deep_and_small"};
  std::vector<ConvCase> cases = conv_cases();
  std::erase_if(cases, [&](const ConvCase& given) {
    return given.precision != kFp16 || (cuda::why_no_gpu() && !emulated.contains(given.name));
  });
  for (ConvCase& given : cases) {
    given.precision = kTf32;
    if (given.name == "three_chunks") given.families = {"sliding"};  // too wide to march
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(InTf32, Convolution, testing::ValuesIn(cases_in_tf32()),
                         [](const auto& given) { return given.param.name; });

// Small sizes get small tiles, so these choose for a large one, and run just past the tiles' edges.
TEST(LargeTiles, AreRightAtTheirEdges) {
  using Layer = std::tuple<int, Precision, int64_t, int64_t>;
  std::vector<Layer> layers = {{86, kFp16, 16, 64}};
  if (!rig().is_emulated) {
    layers.insert(layers.end(), {{75, kFp16, 40, 256},
                                 {86, kFp16, 20, 250},
                                 {80, kBf16, 24, 144},
                                 {86, kTf32, 18, 64},
                                 {75, kFp16, 32, 32},
                                 {89, kFp16, 8, 13}});
  }
  const std::vector<int64_t> edges =
      rig().is_emulated ? std::vector<int64_t>{2, 9, 7} : std::vector<int64_t>{9, 17, 17};
  for (const auto& [capability, precision, channels, filters] : layers) {
    GraphBuilder g;
    const ValueId x = g.input({1, g.symbol("d"), g.symbol("h"), g.symbol("w"), channels});
    g.output(biased(g, g.conv(x, filters, {axis(2, 1, 1, 0), axis(3, 1, 1, 1), axis(2, 1, 0, 1)})));
    expect_right(g, {.precision = precision,
                     .symbols = {edges},
                     .families = {"staged", "halo", "sweep"},
                     .capability = capability,
                     .choose_for = {56, 56, 64},
                     .tamper = keep_staging_families});
  }
}

TEST(FusedConvolution, StemAndNormInTf32) {
  GraphBuilder g;
  const Window plane = {axis(1, 1, 0, 0), axis(3, 1, 1, 1), axis(2, 1, 1, 0)};
  g.output(g.conv(normed(g, g.conv(g.input({2, 2, 5, 9, 1}), 10, plane)), 12, plane));
  expect_right_also_on(
      86, g,
      {.precision = kTf32,
       .families = {"unfolded, marching gathering", "unfolded, halo", "unfolded, sweep"}});
}

TEST(FusedConvolution, NormAfterAHugeBiasInTf32) {
  GraphBuilder g;
  const ValueId x = g.conv(g.input({2, 3, 8, 9, 8}), 12, window_of({1, 1, 3}, 1, 1));
  g.output(normed(g, g.map(ScalarOp::kAdd, {x, g.scalar(1000, 5)}), 2));
  expect_right(g, {.precision = kTf32, .families = {"marching"}});
}

TEST(FusedConvolution, MaxPoolsInTf32) {
  GraphBuilder g;
  const Window cube = window_of({3, 3, 3}, 1, 1);
  const ValueId y = g.add(Pool{.window = window_of({2, 2, 2}, 2)},
                          {biased(g, g.conv(g.input({1, 4, 7, 19, 8}), 12, cube))});
  g.output(g.relu(g.add(Pool{.window = cube}, {y})));
  expect_right(g, {.precision = kTf32, .families = {"pooling marching", "max pool"}});
}

// Each input lies just under the next TF32 number, so truncating would lose a thousandth.
TEST(Tf32, RoundsItsInputsInEveryFamily) {
  for (const int64_t channels : {4, 16}) {
    GraphBuilder g;
    Tensor weights(DType::kF32, {8, 1, 1, 2, channels});
    std::fill_n(weights.mutable_data<float>(), weights.count(), 1.0F);
    const Window pair = {axis(1, 1, 0, 0), axis(1, 1, 0, 0), axis(2, 1, 0, 0)};
    g.output(g.add(Conv{pair}, {g.input({1, 1, 4, 9, channels}), g.add(Constant{weights}, {})}));
    Tensor x(DType::kF32, {1, 1, 4, 9, channels});
    std::fill_n(x.mutable_data<float>(), x.count(), 1.00097F);
    expect_right_also_on(86, g, {.precision = kTf32, .inputs = {x}, .tolerance = 1e-4});
  }
}

TEST(Emulator, FailsAKernelThatDoesNotAwaitItsCopies) {
  if (!rig().is_emulated) GTEST_SKIP() << "on a GPU this is a race";
  GraphBuilder g;
  g.output(g.conv(g.input({1, 2, 3, 5, 16}), 16, window_of({3, 3, 3}, 1, 1)));
  for (const std::string_view family : {"mma", "staged", "halo", "sweep"}) {
    const auto without_waits = [&](cuda::Tactics& tactics) {
      std::erase_if(tactics.offered, [&](const auto& tactic) { return tactic.family != family; });
      tactics.offered.resize(1);
      for (cuda::Kernel& kernel : tactics.offered[0].kernels)
        kernel.source.insert(0, "template <int> void skip() {}\n#define await_copy_groups skip\n");
    };
    EXPECT_NONFATAL_FAILURE(
        expect_right(g, {.precision = kFp16, .capability = 86, .tamper = without_waits}), "nan");
  }
}

TEST(Emulator, FailsAKernelThatDoesNotAwaitTheCopyEngineOrWgmma) {
  if (!rig().is_emulated) GTEST_SKIP() << "on a GPU this is a race";
  GraphBuilder g;
  g.output(g.conv(g.input({1, 1, 3, 5, 16}), 16, window_of({1, 1, 1})));
  for (const char* fault : {"#define await_phase(barrier, parity) self->pause()\n",
                            "template <int> void skip() {}\n#define await_wgmma_groups skip\n"}) {
    const auto without_waits = [&](cuda::Tactics& tactics) {
      std::erase_if(tactics.offered, [](const auto& tactic) { return tactic.family != "wgmma"; });
      tactics.offered.resize(1);
      for (cuda::Kernel& kernel : tactics.offered[0].kernels) kernel.source.insert(0, fault);
    };
    EXPECT_NONFATAL_FAILURE(
        expect_right(g, {.precision = kFp16, .capability = 90, .tamper = without_waits}),
        "tensor 0");
  }
}

GraphBuilder norms_on_both_sides() {
  GraphBuilder g;
  const ValueId first =
      normed(g, biased(g, g.conv(g.input({2, 5, 9, 18, 16}), 20, window_of({3, 3, 3}, 1, 1))), 2);
  g.output(normed(g, g.conv(first, 16, {axis(3, 1, 1, 1), axis(3, 2, 1, 1), axis(3, 2, 1, 1)})));
  return g;
}

TEST(FusedConvolution, NormsOnBothSides) {
  expect_right(norms_on_both_sides(), {.precision = kFp16, .families = {"marching relayed"}});
}

TEST(FusedConvolution, NormsOnBothSidesOnTuring) {
  expect_right(norms_on_both_sides(), {.precision = kFp16,
                                       .families = {"halo", "sweep"},
                                       .capability = 75,
                                       .tamper = keep_staging_families});
}

TEST(FusedConvolution, StatisticsOfMoreFiltersThanThreads) {
  GraphBuilder g;
  g.output(normed(g, g.conv(g.input({3, 4, 8, 8, 16}), 144,
                            {axis(1, 1, 0, 0), axis(3, 1, 1, 1), axis(3, 1, 1, 1)})));
  expect_right_also_on(
      86, g, {.precision = kFp16, .families = {"marching", "halo"}, .multiprocessors = 3});
}

TEST(FusedConvolution, SqueezeExcite) {
  GraphBuilder g;
  const Window point = window_of({1, 1, 1});
  const ValueId x =
      biased(g, g.conv(g.input({3, 4, 7, 7, 54}), 54, window_of({3, 3, 3}, 1, 1), 54));
  const ValueId mean = g.add(Reduce{Reduce::Kind::kMean, {1, 2, 3}}, {x});
  const ValueId gate =
      g.map(ScalarOp::kSigmoid, {g.conv(g.relu(g.conv(mean, 8, point)), 54, point)});
  const ValueId gated = g.map(ScalarOp::kMul, {x, gate});
  g.output(g.conv(g.map(ScalarOp::kMul, {gated, g.map(ScalarOp::kSigmoid, {gated})}), 24, point));
  expect_right(g, {.precision = kFp16, .families = {"depthwise"}});
}

TEST(FusedConvolution, BranchesMeetInAConcat) {
  GraphBuilder g;
  const Window point = window_of({1, 1, 1});
  const ValueId x = g.relu(g.conv(g.input({1, 3, 5, 6, 8}), 16, point));
  const ValueId pooled = g.add(Pool{.window = window_of({3, 3, 3}, 1, 1)}, {x});
  const ValueId all = g.add(Concat{4}, {g.relu(g.conv(x, 16, point)), x,
                                        g.relu(g.conv(pooled, 5, point)), g.conv(x, 6, point)});
  g.output(g.conv(all, 8, point));
  expect_right(g, {.precision = kFp16});
}

TEST(FusedConvolution, SiblingsRunAsOne) {
  GraphBuilder g;
  const ValueId x = g.relu(g.conv(g.input({2, 3, 5, 6, 8}), 32, window_of({1, 1, 1})));
  const auto branch = [&](int64_t filters) {
    return g.relu(biased(g, g.conv(x, filters, window_of({1, 1, 1}))));
  };
  const ValueId first = branch(24);
  g.output(g.add(Concat{4}, {g.conv(branch(8), 8, window_of({3, 3, 3}, 1, 1)), first}));
  for (const int64_t filters : {40, 16, 8, 8}) g.output(branch(filters));
  for (const Precision precision : {kFp16, kFp32}) expect_right(g, {.precision = precision});
}

TEST(FusedConvolution, MaxPoolOnOddExtents) {
  GraphBuilder g;
  const Window cube = window_of({3, 3, 3}, 1, 1);
  const ValueId x = g.input({2, 5, g.symbol("height"), 37, 3});
  const ValueId y =
      g.add(Pool{.window = window_of({2, 2, 2}, 2)}, {biased(g, g.conv(x, 16, cube))});
  const Pool planes{.window = {axis(1, 1, 0, 0), axis(2, 2, 0, 0), axis(2, 2, 0, 0)}};
  g.output(g.add(planes, {g.relu(biased(g, g.conv(y, 20, cube)))}));
  expect_right_also_on(86, g,
                       {.precision = kFp16,
                        .symbols = {{19}, {4}},
                        .families = {"pooling marching", "pooling halo", "pooling sweep"}});
}

TEST(FusedConvolution, CheapFormsOfActivations) {
  using enum ScalarOp;
  GraphBuilder g;
  const ValueId x = g.conv(g.input({1, 9, 11, 16}), 16, window_of({1, 1}));
  const ValueId leaky =
      g.map(kSelect, {g.map(kLess, {x, g.scalar(0, 4)}), g.map(kMul, {x, g.scalar(0.2, 4)}), x});
  const ValueId y = g.conv(leaky, 16, window_of({1, 1}));
  g.output(g.conv(g.map(kErf, {g.map(kDiv, {y, g.scalar(1.4, 4)})}), 8, window_of({1, 1})));
  expect_right(g, {.precision = kFp16});
}

TEST(FusedConvolution, UnetOfAnySize) {
  expect_right_also_on(
      86, small_unet(true),
      {.precision = kFp16, .symbols = {{1, 4, 10, 12}, {2, 2, 18, 6}}, .tolerance = 8e-3});
}

TEST(FusedConvolution, UnetInFp32) { expect_right(small_unet(false), {.tolerance = 1e-4}); }

TEST(FusedConvolution, WeightsThatAreInputs) {
  for (const Precision precision : {kFp32, kFp16}) {
    GraphBuilder g;
    const ValueId x = g.input({2, 5, 6, 11});
    const ValueId weights = g.input({9, 3, 2, 11});
    g.output(g.add(Conv{window_of({3, 2}, 1, 1)}, {x, weights}));
    g.output(g.add(ConvTranspose{window_of({3, 2}, 2, 1)}, {x, weights}));
    expect_right(g, {.precision = precision});
  }
}

// The last 8 outputs along each axis, of a convolution over the last `side` voxels of a 512³ volume
// that is made on the device.
GraphBuilder far_corner_of_a_volume(int64_t side) {
  GraphBuilder g;
  std::vector<ValueId> lines;
  for (int along = 1; along <= 3; ++along) {
    Shape shape = {1, 1, 1, 1, 32};
    Slice tail{{{0, 1}, {0, 1}, {0, 1}, {0, 1}, {0, 32}}};
    shape[along] = 512;
    tail.ranges[along] = {512 - side, side};
    lines.push_back(g.add(tail, {g.input(shape)}));
  }
  const ValueId x = g.map(ScalarOp::kAdd, {g.map(ScalarOp::kMul, {lines[0], lines[1]}), lines[2]});
  const ValueId y = g.relu(biased(g, g.conv(x, 32, window_of({3, 3, 3}, 1, 1))));
  g.output(g.add(Slice{{{0, 1}, {side - 8, 8}, {side - 8, 8}, {side - 8, 8}, {0, 32}}}, {y}));
  return g;
}

TEST(HugeTensor, ConvolutionOf2To32Elements) {
  if (rig().is_emulated) GTEST_SKIP() << "needs a GPU with 20 GB";
  const Graph oracle = far_corner_of_a_volume(9);
  expect_right(far_corner_of_a_volume(512),
               {.precision = kFp16,
                .families = {"marching", "mma", "staged", "halo", "sweep"},
                .multiprocessors = rig().gpu->multiprocessors(),
                .oracle = &oracle});
}

TEST(MatMul, BroadcastBatchesOfAnySize) {
  for (const Precision precision : {kFp32, kFp16}) {
    GraphBuilder g;
    const Dim tokens = g.symbol("tokens");
    const ValueId queries = g.input({2, 3, tokens, 12});
    const ValueId keys = g.input({1, 3, tokens, 12});
    const ValueId scores = g.add(MatMul{}, {queries, g.transpose(keys, {0, 1, 3, 2})});
    g.output(g.add(MatMul{}, {g.add(Softmax{3}, {scores}), keys}));
    expect_right(g, {.precision = precision, .symbols = {{19}, {1}, {70}}});
  }
}

TEST(MatMul, RareTypesStayExact) {
  for (const DType type : {DType::kI64, DType::kF64}) {
    GraphBuilder g;
    const ValueId a = g.input({2, 5, 7}, type);
    g.output(g.add(MatMul{}, {a, g.input({2, 7, 3}, type)}));
    expect_right(g, {.precision = kFp16, .tolerance = 1e-12});
  }
}

}  // namespace
}  // namespace cuboid::test
