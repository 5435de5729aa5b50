// Convolutions that read their past where it lies, and norm the rows of their result.
#include <gtest/gtest.h>

#include "cuda/compile/lowering.hpp"
#include "cuda/exec/repeats.hpp"
#include "cuda/networks.hpp"
#include "cuda/rig.hpp"
#include "passes/numerics.hpp"
#include "passes/pipeline.hpp"

namespace cuboid::test {
namespace {

using enum Precision;

Window cube(const WindowAxis& depth) { return {depth, axis(3, 1, 1, 1), axis(3, 1, 1, 1)}; }

ValueId last_frames(GraphBuilder& g, ValueId x, int64_t count) {
  Slice slice;
  for (const Dim& extent : g.shape(x)) slice.ranges.push_back({0, extent});
  slice.ranges[1] = {g.shape(x)[1] - count, count};
  return g.add(slice, {x});
}

ValueId gated_norm(GraphBuilder& g, ValueId x, bool is_centred = false) {
  const ValueId unit = g.add(
      is_centred ? Op(Norm{.axes = {4}}) : Op(RowNorm{.centred = false, .epsilon = 1e-3}), {x});
  const ValueId y = per_channel(g, unit, ScalarOp::kMul);
  return g.map(ScalarOp::kMul, {y, g.map(ScalarOp::kSigmoid, {y})});
}

// Takes the two frames before `x` as an input, and gives those for the next chunk.
ValueId causal_conv(GraphBuilder& g, ValueId x, ValueId past, int64_t filters) {
  const ValueId window = g.add(Concat{1}, {g.cast(past, DType::kF32), x});
  g.output(g.cast(last_frames(g, x, 2), DType::kF16));
  return biased(g, g.conv(window, filters, cube(axis(3, 1, 0, 0))));
}

// A residual block of a video decoder, on one chunk.
GraphBuilder decoder_block(int64_t frames, bool is_open = false) {
  GraphBuilder g;
  const auto shape = [height = is_open ? g.symbol("h") : Dim(7)](int64_t depth) {
    return Shape{1, depth, height, 10, 32};
  };
  const ValueId x = g.input(shape(frames));
  const ValueId first_past = g.input(shape(2), DType::kF16);
  const ValueId second_past = g.input(shape(2), DType::kF16);
  const ValueId y =
      causal_conv(g, gated_norm(g, g.conv(x, 32, window_of({1, 1, 1}))), first_past, 32);
  g.output(causal_conv(g, gated_norm(g, y), second_past, 16));
  return g;
}

// Spares the emulator the tactics that other tests hold, but for the first.
std::function<void(cuda::Tactics&)> only(std::string part) {
  return [part = std::move(part)](cuda::Tactics& tactics) {
    if (!rig().is_emulated) return;
    std::erase_if(tactics.offered, [&, is_first = true](const cuda::Tactic& tactic) mutable {
      return !std::exchange(is_first, false) && tactic.name.find(part) == std::string::npos;
    });
  };
}

TEST(Past, IsNeitherCopiedInNorOut) {
  for (const int64_t frames : {2, 4}) {
    const Graph graph = passes::assign_numerics(passes::optimise(decoder_block(frames)), kFp16);
    const cuda::DeviceSpec device = cuda::typical_device(90);
    cuda::Workspace workspace;
    const std::vector<int64_t> symbols = cuda::plan_symbols({}, device.multiprocessors);
    const auto layers = cuda::lower(graph, {device, workspace, symbols});
    ASSERT_EQ(layers.size(), 3);
    for (const cuda::LoweredLayer& layer : std::span(layers).subspan(1)) {
      EXPECT_TRUE(std::ranges::any_of(layer.tactics.offered, [](const cuda::Tactic& tactic) {
        return tactic.kernels.size() == 1;
      }));
    }
  }
}

TEST(Past, IsReadInPartsAtAnySize) {
  expect_right(decoder_block(3, true),
               {.precision = kFp16,
                .symbols = {{27}, {2}},
                .families = {"normed in parts, wgmma", "in parts, marching"},
                .tamper = only("in parts")});
}

TEST(Past, OfABatchIsReadInPartsUnderAStride) {
  GraphBuilder g;
  std::vector<ValueId> parts;
  for (const int64_t frames : {1, 3, 2}) parts.push_back(g.input({2, frames, 3, 9, 16}));
  g.output(g.conv(g.add(Concat{1}, parts), 24, cube(axis(3, 2, 2, 1))));
  expect_right(g,
               {.precision = kTf32, .families = {"in parts, wgmma"}, .tamper = only("parts, w")});
}

TEST(Planes, OfPaddingAreSkipped) {
  GraphBuilder g;
  const ValueId x = g.input({2, 2, 12, 16, 48});
  const ValueId y = g.map(ScalarOp::kAdd, {g.conv(x, 48, cube(axis(3, 1, 2, 0))), x});
  g.output(gated_norm(g, y, true));
  g.output(y);
  expect_right(g, {.precision = kBf16,
                   .families = {"normed wgmma"},
                   .tamper = only("normed wgmma sliding by planes")});
}

}  // namespace
}  // namespace cuboid::test
