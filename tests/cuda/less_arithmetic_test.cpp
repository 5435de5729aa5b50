#include <gtest/gtest.h>

#include <cmath>

#include "cuda/compile/rewrites.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/networks.hpp"
#include "cuda/rig.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using enum Precision;

const Window kCube = window_of({3, 3, 3}, 1, 1);
const Window kPoint = window_of({1, 1, 1});

// Some tactic must have each of `names` in its own. The emulator runs only the first such of each
// layer, or else its plainest. The tactics are Hopper's, unless the check says otherwise.
void expect_right_with(const std::vector<std::string>& names, const Graph& graph, Check check) {
  bool is_offered = false;
  check.tamper = [&](cuda::Tactics& tactics) {
    const auto found = std::ranges::find_if(tactics.offered, [&](const cuda::Tactic& tactic) {
      return std::ranges::all_of(
          names, [&](const std::string& name) { return tactic.name.find(name) != name.npos; });
    });
    is_offered |= found != tactics.offered.end();
    if (rig().is_emulated)
      tactics.offered = {found != tactics.offered.end() ? *found : tactics.offered[0]};
  };
  if (check.precision == kFp32) check.precision = kFp16;
  if (check.capability == 0) check.capability = 90;
  expect_right(graph, check);
  EXPECT_TRUE(is_offered || testing::Test::IsSkipped());
}

// For a look at the layers, whose weights are gone.
std::vector<cuda::LoweredLayer> lowered(const Graph& graph, std::vector<int64_t> sizes = {}) {
  const cuda::DeviceSpec device = cuda::typical_device(90);
  cuda::Workspace workspace;
  const std::vector<int64_t> symbols = cuda::plan_symbols(std::move(sizes), device.multiprocessors);
  return cuda::lower(passes::assign_numerics(passes::optimise(graph), kFp16),
                     {device, workspace, symbols});
}

bool offers_rewrite(const Graph& graph) {
  return std::ranges::any_of(lowered(graph),
                             [](const auto& layer) { return !layer.conditions.empty(); });
}

ValueId upsampled(GraphBuilder& g, ValueId x, const Extents& factors, Resize op = {}) {
  for (int axis = 1; axis <= std::ssize(factors); ++axis) {
    if (factors[axis - 1] > 1) op.axes.push_back({axis, g.shape(x)[axis] * factors[axis - 1]});
  }
  return g.add(op, {x});
}

// In the engine's own type and layout.
ValueId activations(GraphBuilder& g, Shape shape) {
  const int64_t channels = shape.back().value();
  shape.back() = 8;
  return g.relu(g.conv(g.input(shape), channels, Window(shape.size() - 2)));
}

// ---- Folds ----

TEST(Rewrites, AreTakenOnlyWhereTheyGain) {
  const std::vector<std::vector<cuda::Condition>> conditions = {
      {{0, false}}, {}, {{0, false}}, {{0, true}}, {{1, false}}, {{1, true}}, {{1, true}}};
  std::vector<cuda::LoweredLayer> layers;
  for (const auto& some : conditions) layers.push_back({.conditions = some});
  const cuda::Tactic any;
  std::vector<const cuda::Tactic*> chosen(layers.size(), &any);
  cuda::drop_slower_layers(layers, {2, 0, 3, 4, 5, 3, 3}, chosen);
  EXPECT_EQ(chosen, (std::vector<const cuda::Tactic*>{nullptr, &any, nullptr, &any, &any, nullptr,
                                                      nullptr}));
}

TEST(Folds, NearestUpsamplingOfPlanes) {
  GraphBuilder g;
  const ValueId x = activations(g, {g.symbol("n"), 5, 7, 32});
  g.output(g.relu(biased(g, g.conv(upsampled(g, x, {2, 2}), 16, window_of({3, 3}, 1, 1)))));
  expect_right_with({"folded", "wgmma"}, g, {.symbols = {{2}}, .choose_for = {500}});
}

TEST(Folds, NearestUpsamplingAsTheLastPartOfAConcat) {
  GraphBuilder g;
  const ValueId coarse = activations(g, {1, g.symbol("d"), 2, 3, 24});
  const ValueId fine = upsampled(g, coarse, {2, 1, 3});
  const ValueId skip = g.conv(upsampled(g, g.relu(biased(g, coarse)), {2, 1, 3}), 8, kPoint);
  const Window uneven = {axis(3, 1, 2, 0), axis(2, 1, 0, 1), axis(4, 1, 1, 3)};
  g.output(g.conv(g.add(Concat{4}, {skip, fine}), 20, uneven));
  expect_right_with({"folded"}, g, {.symbols = {{3}}, .choose_for = {2000}});
}

// The bias is large, so that a border which had all of it would show.
ValueId grown(GraphBuilder& g, ValueId x, int64_t filters) {
  return per_channel(g, transposed_conv(g, x, filters, window_of({2, 2, 2}, 2)), ScalarOp::kAdd, 2,
                     4);
}

TEST(Folds, TransposedConvolutionThroughAConcatKeepsItsBorders) {
  GraphBuilder g;
  const ValueId coarse = normed(g, activations(g, {2, g.symbol("d"), 3, 4, 32}));
  const ValueId skip = transposed_conv(g, g.input(g.shape(coarse)), 16, window_of({2, 2, 2}, 2));
  const ValueId both = g.add(Concat{4}, {grown(g, coarse, 16), g.relu(skip)});
  g.output(normed(g, biased(g, g.conv(both, 16, kCube))));
  expect_right_with({"folded"}, g, {.symbols = {{1}, {3}}, .tolerance = 1e-2, .choose_for = {900}});
}

// One level of a U-Net. `with_skip` may give the skip another use.
Graph u_net_level(bool is_skip_first,
                  const std::function<void(GraphBuilder&, ValueId)>& with_skip) {
  GraphBuilder g;
  const ValueId skip = normed(g, activations(g, {g.symbol("n"), 4, 16, 16, 16}));
  const ValueId coarse = normed(g, g.conv(skip, 32, window_of({3, 3, 3}, 2, 1)));
  std::vector<ValueId> parts = {grown(g, coarse, 16), skip};
  if (is_skip_first) std::swap(parts[0], parts[1]);
  g.output(normed(g, g.conv(g.add(Concat{4}, parts), 16, kCube)));
  with_skip(g, skip);
  return g;
}

TEST(Folds, BothReadersOfASkipApplyItsNorm) {
  const auto alone = [](GraphBuilder&, ValueId) {};
  for (const auto& [capability, precision] : {std::pair(90, kFp16), {86, kTf32}}) {
    expect_right_with({"skip unstored"}, u_net_level(capability == 86, alone),
                      {.precision = precision,
                       .symbols = {{2}},
                       .capability = capability,
                       .tolerance = 1e-2,
                       .multiprocessors = 132,
                       .choose_for = {132}});
  }
}

TEST(Folds, ASkipThatOthersReadIsStored) {
  const auto is_unstored = [](const std::function<void(GraphBuilder&, ValueId)>& with_skip) {
    return std::ranges::any_of(lowered(u_net_level(false, with_skip), {132}),
                               [](const auto& layer) {
                                 return layer.tactics.offered[0].name.starts_with("skip unstored");
                               });
  };
  EXPECT_TRUE(is_unstored([](GraphBuilder&, ValueId) {}));
  EXPECT_FALSE(is_unstored([](GraphBuilder& g, ValueId skip) { g.output(skip); }));
  EXPECT_FALSE(
      is_unstored([](GraphBuilder& g, ValueId skip) { g.output(g.conv(skip, 8, kPoint)); }));
}

TEST(Folds, TransposedConvolutionAloneUnderAWindowWiderThanItsResult) {
  GraphBuilder g;
  const ValueId fine = grown(g, activations(g, {g.symbol("n"), 1, 4, 4, 8}), 32);
  g.output(g.relu(g.conv(fine, 8, {axis(5, 1, 2, 2), axis(3, 1, 0, 2), axis(3, 1, 0, 0)})));
  expect_right_with({"folded"}, g, {.symbols = {{2}}, .choose_for = {900}});
}

TEST(Folds, LeaveWhatIsNotLinearOrNotABlock) {
  const auto offers = [](const std::function<ValueId(GraphBuilder&, ValueId)>& enlarged,
                         const Window& window = kCube) {
    GraphBuilder g;
    g.output(g.conv(enlarged(g, activations(g, {1, 32, 32, 32, 64})), 32, window));
    return offers_rewrite(g);
  };
  const auto resized = [](const Resize& op) {
    return [op](GraphBuilder& g, ValueId x) { return upsampled(g, x, {2, 2, 2}, op); };
  };
  EXPECT_TRUE(offers(resized({})));
  EXPECT_FALSE(offers(resized({}), window_of({3, 3, 3}, 2, 1)));
  EXPECT_FALSE(offers(resized({.interpolation = Interpolation::kLinear})));
  EXPECT_FALSE(offers(resized({.rounding = Resize::Rounding::kFloor})));
  EXPECT_TRUE(offers([](GraphBuilder& g, ValueId x) { return grown(g, x, 32); }));
  EXPECT_FALSE(offers([](GraphBuilder& g, ValueId x) { return g.relu(grown(g, x, 32)); }));
  EXPECT_FALSE(offers([](GraphBuilder& g, ValueId x) {
    return transposed_conv(g, x, 32, window_of({4, 4, 4}, 2, 1));
  }));
  EXPECT_FALSE(offers([](GraphBuilder& g, ValueId x) {
    const ValueId fine = grown(g, x, 32);
    g.output(fine);
    return fine;
  }));
}

TEST(Folds, LeaveAConcatThatAnotherLayerReads) {
  for (const bool is_shared : {false, true}) {
    GraphBuilder g;
    const ValueId fine = grown(g, activations(g, {1, 32, 32, 32, 64}), 32);
    const ValueId both = g.add(Concat{4}, {fine, activations(g, g.shape(fine))});
    g.output(g.conv(both, 32, kCube));
    if (is_shared) g.output(g.conv(both, 32, kPoint));
    EXPECT_EQ(offers_rewrite(g), !is_shared);
  }
}

TEST(Folds, LeaveWeightsWhoseProductsDoNotFitFp16) {
  for (const double size : {1e-3, 1.0, 1e3}) {
    GraphBuilder g;
    const ValueId fine =
        g.add(ConvTranspose{window_of({2, 2, 2}, 2)},
              {activations(g, {1, 32, 32, 32, 64}), g.random({32, 2, 2, 2, 64}, -size, size)});
    g.output(g.add(Conv{kCube}, {fine, g.random({32, 3, 3, 3, 32}, -size, size)}));
    EXPECT_EQ(offers_rewrite(g), size == 1);
  }
}

TEST(Folds, AFactorisedStemIsOneConvolution) {
  GraphBuilder g;
  const ValueId x = g.channels_last(g.input({g.symbol("n"), 3, 5, 9, 11}));
  const ValueId planes = g.conv(x, 24, {axis(1, 1, 0, 0), axis(3, 2, 1, 1), axis(3, 2, 1, 1)});
  g.output(g.relu(biased(g, g.conv(planes, 24, {axis(5, 1, 2, 2), {}, {}}, 24))));
  expect_right_with({"composed", "stem"}, g, {.symbols = {{2}}});
}

TEST(Folds, AStridedShortcutJoinsTheDepth) {
  GraphBuilder g;
  const ValueId x = activations(g, {g.symbol("n"), 3, 7, 29, 40});
  const ValueId main = biased(g, g.conv(g.relu(g.conv(x, 32, window_of({1, 1, 1}, 2))), 48, kCube));
  const ValueId shortcut = biased(g, g.conv(x, 48, window_of({1, 1, 1}, 2)));
  g.output(g.relu(g.map(ScalarOp::kAdd, {main, shortcut})));
  expect_right_with({"with shortcut", "sliding"}, g, {.symbols = {{2}}});
}

TEST(Folds, AShortcutJoinsAThinPointwiseConvolution) {
  GraphBuilder g;
  const ValueId x = activations(g, {g.symbol("n"), 3, 7, 9, 8});
  const ValueId main = biased(g, g.conv(g.relu(g.conv(x, 6, kCube)), 32, kPoint));
  g.output(g.relu(g.map(ScalarOp::kAdd, {main, biased(g, g.conv(x, 32, kPoint))})));
  expect_right_with({"with shortcut"}, g, {.symbols = {{2}}, .choose_for = {500}});
}

TEST(Folds, AShortcutThatIsScaledFirstStaysApart) {
  for (const ScalarOp joining : {ScalarOp::kAdd, ScalarOp::kMul}) {
    GraphBuilder g;
    const ValueId x = activations(g, {1, 8, 32, 32, 64});
    const ValueId shortcut = g.conv(x, 64, kPoint);
    g.output(g.relu(g.map(joining, {g.conv(x, 64, kCube), shortcut})));
    EXPECT_EQ(offers_rewrite(g), joining == ScalarOp::kAdd);
  }
}

TEST(Folds, AnInvertedBottleneckStaysInRegisters) {
  GraphBuilder g;
  const ValueId x = g.conv(g.input({g.symbol("n"), 5, 19, 14, 8}), 20, kCube);
  const ValueId wide = g.relu(biased(g, g.conv(x, 54, kPoint)));
  const Window window = {axis(3, 1, 1, 1), axis(3, 2, 1, 1), axis(3, 2, 1, 0)};
  g.output(normed(g, biased(g, g.conv(wide, 54, window, 54))));
  expect_right_with(
      {"expanding"}, g,
      {.symbols = {{2}}, .tolerance = 1e-2, .multiprocessors = 132, .choose_for = {2000}});
}

TEST(Folds, AnInvertedBottleneckOfRaggedPlanesInTf32) {
  GraphBuilder g;
  const ValueId wide =
      g.conv(g.conv(g.input({g.symbol("n"), 2, 15, 11, 8}), 12, kCube), 63, kPoint);
  const Window window = {axis(2, 1, 1, 0), axis(2, 1, 0, 1), axis(4, 1, 1, 2)};
  g.output(g.conv(g.map(ScalarOp::kSigmoid, {wide}), 63, window, 63));
  expect_right_with({"expanding"}, g,
                    {.precision = kTf32,
                     .symbols = {{1}},
                     .capability = 86,
                     .multiprocessors = 82,
                     .choose_for = {2000}});
}

// ---- Winograd ----

TEST(Winograd, AnOddDepthWithAPrologueAndStatistics) {
  GraphBuilder g;
  const ValueId x = normed(g, activations(g, {1, g.symbol("d"), 3, 15, 40}));
  g.output(normed(g, g.conv(x, 48, {axis(3, 1, 2, 0), axis(2, 1, 1, 0), axis(3, 1, 1, 1)})));
  expect_right_with({"Winograd"}, g, {.symbols = {{5}}, .tolerance = 1e-2, .choose_for = {400}});
}

TEST(Winograd, AlongHWithAPool) {
  GraphBuilder g;
  const ValueId y = g.conv(activations(g, {g.symbol("n"), 2, 6, 30, 32}), 32, kCube);
  g.output(g.add(Pool{.window = window_of({2, 2, 2}, 2)}, {g.relu(biased(g, y))}));
  expect_right_with({"pooling Winograd"}, g, {.symbols = {{2}}, .choose_for = {100}});
}

TEST(Winograd, ANanReachesOnlyTheWindowsThatCoverIt) {
  GraphBuilder g;
  g.output(g.conv(g.input({g.symbol("n"), 8, 2, 9, 32}), 32, kCube));
  Tensor x = random_tensor(DType::kF32, {2, 8, 2, 9, 32}, 1);
  // In an even plane of one sample, and an odd plane of the other.
  for (const int64_t plane : {4, 8 + 3}) x.set_real(((plane * 2 * 9) + 4) * 32, NAN);
  expect_right_with({"Winograd"}, g, {.symbols = {{2}}, .inputs = {x}, .choose_for = {900}});
}

TEST(Winograd, InGroupsWithoutWgmma) {
  GraphBuilder g;
  const ValueId x = activations(g, {g.symbol("n"), 5, 6, 64});
  g.output(g.map(ScalarOp::kAdd, {g.conv(x, 64, window_of({3, 3}, 1, 1)), x}));
  expect_right_with({"Winograd", "staged"}, g,
                    {.precision = kTf32, .symbols = {{2}}, .capability = 86, .choose_for = {400}});
}

// ---- Other tactics ----

TEST(Wgmma, BlocksShareTheLastTilesOut) {
  GraphBuilder g;
  g.output(g.relu(biased(g, g.conv(activations(g, {1, 5, 8, 32, 256}), 32, window_of({3, 3, 3})))));
  expect_right_with({"balanced"}, g, {.multiprocessors = 2});
}

TEST(Stem, OneChannelWithStatistics) {
  GraphBuilder g;
  const ValueId x = g.channels_last(g.input({2, 1, 5, 9, 35}));
  g.output(
      normed(g, biased(g, g.conv(x, 20, {axis(3, 1, 1, 1), axis(2, 1, 0, 1), axis(5, 1, 3, 1)}))));
  expect_right_with({"stem"}, g, {.tolerance = 1e-2});
}

TEST(Stem, ThreeChannelsInTf32WithAPool) {
  GraphBuilder g;
  const ValueId y = g.conv(g.channels_last(g.input({1, 3, 3, 11, 19})), 72, kCube);
  const Window planes = {axis(1, 1, 0, 0), axis(2, 2, 0, 0), axis(2, 2, 0, 0)};
  g.output(g.add(Pool{.window = planes}, {g.relu(biased(g, y))}));
  expect_right_with({"pooling stem"}, g, {.precision = kTf32});
}

TEST(MarchingResize, LinearWithASkipAndStatistics) {
  GraphBuilder g;
  const ValueId x = activations(g, {2, 5, 6, 7, 20});
  const ValueId fine = g.add(
      Resize{.axes = {{1, 11}, {2, 12}, {3, 17}}, .interpolation = Interpolation::kLinear}, {x});
  const ValueId sum = g.map(ScalarOp::kAdd, {fine, g.input(g.shape(fine))});
  g.output(g.conv(normed(g, sum, 4), 8, kPoint));
  expect_right_with({"marching sample"}, g, {.tolerance = 1e-2});
}

}  // namespace
}  // namespace cuboid::test
