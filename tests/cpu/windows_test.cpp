#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "harness.hpp"
#include "reference/evaluate.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;

// Below, at and above the widths of vectors and tiles.
int64_t random_channels(Dice& dice) {
  return dice.one_of({1, 3, 4, 5, 8, 15, 16, 17, 32, 45, 64, 67});
}

// A window, and an input on which it fits.
struct Geometry {
  Window window;
  Shape shape;

  Geometry(Dice& dice, int64_t channels, bool is_transposed) {
    const int64_t rank = dice.one_of({0, 1, 2, 2, 3, 3, 3, 4});
    shape = {dice.between(1, 2)};
    for (int64_t i = 0; i < rank; ++i) {
      WindowAxis axis{dice.between(1, rank > 3 ? 2 : 3), dice.one_of({1, 1, 2, 3}),
                      dice.one_of({1, 1, 1, 2, 3})};
      const int64_t before = dice.coin() ? axis.span() / 2 : dice.between(0, 2);
      const int64_t after = dice.coin() ? before : dice.between(is_transposed ? -1 : 0, 2);
      axis.pad_before = before;
      axis.pad_after = after;
      int64_t extent = dice.between(1, i + 1 == rank ? 21 : 4);
      while (is_transposed ? transposed_output_extent(axis, extent).value() < 1
                           : extent + before + after < axis.span()) {
        ++extent;
      }
      window.push_back(axis);
      shape.emplace_back(extent);
    }
    shape.emplace_back(channels);
  }
};

// Adds the op with some of a bias, a residual and an activation behind it.
ValueId add_fused(GraphBuilder& graph, Dice& dice, const Op& op,
                  const std::vector<ValueId>& inputs) {
  Graph probe = graph;
  const Extents extents = evaluate(probe.shape(probe.add(op, inputs)), {});
  Epilogue epilogue;
  Expr& expr = epilogue.expr;
  int value = expr.operand(0, DType::kF32);
  const auto add = [&](ValueId operand) {
    epilogue.operands.push_back(operand);
    value = expr.apply(kAdd, value,
                       expr.operand(static_cast<int>(epilogue.operands.size()), DType::kF32));
  };
  Extents per_channel(extents.size(), 1);
  per_channel.back() = extents.back();
  if (dice.coin()) add(graph.random(per_channel));
  if (dice.coin()) {
    // A computed residual dies here, and so may be overwritten; an input may not.
    const ValueId residual = graph.input(to_shape(extents));
    add(dice.coin() ? residual : graph.map(kNeg, {residual}));
  }
  if (dice.coin()) value = expr.apply(kMax, value, expr.real(0, DType::kF32));
  if (dice.between(0, 3) == 0) expr.apply(kMul, value, expr.apply(kSigmoid, value));
  return graph.add(op, inputs, {}, expr.code.size() > 1 ? epilogue : Epilogue{});
}

Graph random_convolution(uint64_t seed) {
  Dice dice(seed);
  const bool is_transposed = dice.between(0, 2) == 0;
  int64_t groups = dice.one_of({1, 1, 1, 2, 3});
  int64_t depth = groups == 1 ? random_channels(dice) : dice.one_of({1, 4, 5, 16});
  int64_t filters = groups == 1 ? random_channels(dice) : dice.one_of({2, 4, 7, 16});
  if (dice.between(0, 4) == 0) {
    groups = random_channels(dice);
    depth = filters = 1;
  }
  const Geometry geometry(dice, groups * depth, is_transposed);
  Extents weights = {groups * filters};
  for (const WindowAxis& axis : geometry.window) weights.push_back(axis.size);
  weights.push_back(depth);

  GraphBuilder graph;
  const ValueId x = graph.input(geometry.shape);
  const ValueId w =
      dice.between(0, 7) == 0 ? graph.input(to_shape(weights)) : graph.random(weights);
  const Op op =
      is_transposed ? Op(ConvTranspose{geometry.window, groups}) : Conv{geometry.window, groups};
  graph.output(add_fused(graph, dice, op, {x, w}));
  return graph;
}

Graph random_matmul(uint64_t seed) {
  Dice dice(seed);
  Shape a;
  Shape b;
  for (int64_t i = dice.between(0, 2); i > 0; --i) {
    const int64_t extent = dice.between(2, 3);
    a.emplace_back(dice.one_of({1, extent, extent}));
    b.emplace_back(dice.one_of({1, extent, extent}));
  }
  const int64_t depth = random_channels(dice);
  a.insert(a.end(), {random_channels(dice), depth});
  b.insert(b.end(), {depth, random_channels(dice)});
  GraphBuilder graph;
  graph.output(add_fused(graph, dice, MatMul{}, {graph.input(a), graph.input(b)}));
  return graph;
}

Graph random_pool(uint64_t seed) {
  Dice dice(seed);
  const Geometry geometry(dice, random_channels(dice), false);
  GraphBuilder graph;
  const Pool op{static_cast<Pool::Kind>(dice.between(0, 2)), geometry.window, dice.coin(),
                dice.coin()};
  graph.output(add_fused(graph, dice, op, {graph.input(geometry.shape)}));
  return graph;
}

// Long windows with a stride, which Winograd splits into phases.
Graph random_stem(uint64_t seed) {
  Dice dice(seed);
  Window window;
  Shape shape = {dice.between(1, 2)};
  for (int64_t axes = dice.between(1, 3); axes > 0; --axes) {
    const int64_t stride = dice.one_of({1, 2, 2});
    window.push_back({stride == 1 ? dice.between(3, 4) : dice.between(5, 8), stride, 1,
                      dice.between(0, 3), dice.between(0, 3)});
    shape.emplace_back(dice.between(8, axes == 1 ? 35 : 12));
  }
  shape.emplace_back(dice.one_of({1, 3, 4, 9}));
  GraphBuilder graph;
  graph.output(graph.conv(graph.input(shape), dice.one_of({3, 16, 20}), window));
  return graph;
}

Graph random_sliding(uint64_t seed) {
  Dice dice(seed);
  const int64_t channels = dice.one_of({16, 21, 32});
  const bool is_pool = dice.between(0, 2) == 0;
  Geometry geometry(dice, channels, false);
  geometry.window.push_back({is_pool ? 3 : dice.one_of({3, 5, 7}), dice.between(1, 2), 1,
                             dice.between(0, 3), dice.between(0, 3)});
  geometry.shape.insert(geometry.shape.end() - 1, dice.between(19, 40));
  GraphBuilder graph;
  const ValueId x = graph.input(geometry.shape);
  const Pool pool{Pool::Kind::kMax, geometry.window, dice.coin(), dice.coin()};
  graph.output(is_pool ? add_fused(graph, dice, pool, {x})
                       : graph.conv(x, channels, geometry.window, channels));
  return graph;
}

Graph random_resize(uint64_t seed) {
  Dice dice(seed);
  Resize op{.interpolation = static_cast<Interpolation>(dice.between(0, 2)),
            .coordinates = static_cast<Resize::Coordinates>(dice.between(0, 6)),
            .rounding = static_cast<Resize::Rounding>(dice.between(0, 3)),
            .antialias = dice.coin(),
            .exclude_outside = dice.coin(),
            .extrapolation_value = 3};
  const Shape shape = {2, dice.between(1, 5), dice.between(1, 9), random_channels(dice)};
  for (int axis = 0; axis < 4; ++axis) {
    if (dice.coin() || axis == 2) op.axes.push_back({axis, dice.between(1, 11), 0, -0.1, 0.9});
  }
  GraphBuilder graph;
  graph.output(add_fused(graph, dice, op, {graph.input(shape)}));
  return graph;
}

void expect_agreement(Graph (*make)(uint64_t), uint64_t first_seed, uint64_t count,
                      const Trial& trial = {}) {
  for (uint64_t seed = first_seed; seed < first_seed + count; ++seed) {
    EXPECT_EQ(disagreement(make(seed), trial), "") << "seed " << seed;
  }
}

// With other problems for each instruction set.
void expect_own_agreement(Graph (*make)(uint64_t), uint64_t count, const std::string& tactic = "") {
  uint64_t seed = 1000;
  for_each_instruction_set([&] {
    expect_agreement(make, seed += count, count,
                     {.excluded_tactics = {"oneDNN"}, .forced_tactic = tactic});
  });
}

TEST(CpuConvolution, BestTactic) { expect_agreement(random_convolution, 0, 400); }
TEST(CpuConvolution, OwnKernels) { expect_own_agreement(random_convolution, 60); }
TEST(CpuConvolution, Winograd) { expect_own_agreement(random_convolution, 100, "Winograd"); }
TEST(CpuConvolution, WinogradInPhases) { expect_own_agreement(random_stem, 25, "Winograd"); }
TEST(CpuConvolution, Narrow) { expect_own_agreement(random_convolution, 100, "narrow"); }
TEST(CpuConvolution, Direct) { expect_own_agreement(random_convolution, 40, "direct"); }
TEST(CpuConvolution, OneDnn) {
  expect_agreement(random_convolution, 400, 200, {.forced_tactic = "oneDNN"});
}
TEST(CpuSliding, RandomWindows) { expect_own_agreement(random_sliding, 60); }
TEST(CpuMatMul, BestTactic) { expect_agreement(random_matmul, 0, 100); }
TEST(CpuMatMul, OwnKernel) { expect_own_agreement(random_matmul, 25); }
TEST(CpuPool, RandomWindows) { expect_own_agreement(random_pool, 40); }
TEST(CpuResize, RandomRules) { expect_own_agreement(random_resize, 40); }

// Plants a fill value in one element or in a run of them. Each output that the reference leaves as
// it was must stay so, and the others must be finite where the reference's are.
void expect_fill_stays_local(const Graph& graph, uint64_t seed, const std::string& tactic) {
  Dice dice(seed);
  std::vector<Tensor> inputs = random_inputs(graph);
  const Tensor clean = reference::evaluate(graph, inputs)[0];
  const double fill = std::array<double, 6>{NAN, HUGE_VAL, -3.4e38, -1e30, -1e9, -99999}[seed % 6];
  const int64_t first = dice.between(0, inputs[0].count() - 1);
  const int64_t end = dice.coin() ? first + 1 : dice.between(first + 1, inputs[0].count());
  for (int64_t i = first; i < end; ++i) inputs[0].set_real(i, fill);
  const Tensor expected = reference::evaluate(graph, inputs)[0];
  const auto program = cpu::create_program(graph, {.threads = 2, .forced_tactic = tactic});
  const Tensor actual = run_guarded(graph, *program->create_executor(), inputs)[0];
  double scale = 1;
  for (const double value : values_of(clean)) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  for (int64_t i = 0; i < clean.count(); ++i) {
    const double wanted = expected.real(i);
    if (actual.real(i) == wanted) continue;
    // A ReLU's 0 may hide that the window covers the fill, and a sum near 3e38 may overflow.
    if (wanted == clean.real(i) && (wanted != 0 || std::abs(fill) < 1e6)) {
      ASSERT_NEAR(actual.real(i), wanted, 1e-4 * scale) << "seed " << seed << ", fill " << fill;
    } else if (std::abs(fill) < 1e35) {
      ASSERT_NEAR(actual.real(i), wanted, 1e-3 * scale * std::abs(fill)) << "seed " << seed;
    } else if (std::isnan(fill) && std::isnan(wanted)) {
      ASSERT_TRUE(std::isnan(actual.real(i))) << "seed " << seed;
    }
  }
}

TEST(CpuWindows, AFillChangesOnlyTheOutputsThatCoverIt) {
  uint64_t seed = 5000;
  const auto check = [&](Graph (*make)(uint64_t), int count, const std::string& tactic) {
    SCOPED_TRACE(tactic);
    for (; count > 0; --count, ++seed) expect_fill_stays_local(make(seed), seed, tactic);
  };
  check(random_convolution, 120, "oneDNN");
  check(random_matmul, 24, "");
  for_each_instruction_set([&] {
    check(random_convolution, 60, "Winograd");
    check(random_stem, 12, "Winograd");
    for (const char* tactic : {"blocked", "narrow", "direct"})
      check(random_convolution, 12, tactic);
    for (const auto make : {random_sliding, random_pool, random_resize}) check(make, 12, "");
  });
}

TEST(CpuConvolution, AFillStaysLocalInWholeTiles) {
  GraphBuilder graph;
  const Window window(3, {.size = 3, .pad_before = 1, .pad_after = 1});
  graph.output(graph.conv(graph.input({1, 8, 8, 8, 16}), 20, window));
  for (uint64_t seed = 0; seed < 12; ++seed) expect_fill_stays_local(graph, seed, "Winograd");
}

TEST(CpuConvolution, NarrowAndWidelyDilated) {
  GraphBuilder graph;
  const Window window(3, {.size = 3, .dilation = 16, .pad_before = 16, .pad_after = 16});
  graph.output(graph.conv(graph.input({1, 18, 20, 41, 5}), 5, window));
  EXPECT_EQ(disagreement(graph), "");
  EXPECT_EQ(disagreement(graph, {.excluded_tactics = {"oneDNN"}}), "");
}

TEST(CpuConvolution, FusedReluKeepsNan) {
  for (const int64_t channels : {5, 96}) {
    GraphBuilder graph;
    Expr expr;
    int value = expr.operand(0, DType::kF32);
    for (const int i : {1, 2}) value = expr.apply(kAdd, value, expr.operand(i, DType::kF32));
    expr.apply(kMax, value, expr.real(0, DType::kF32));
    const Epilogue epilogue{expr, {graph.random({1, 1, 1, 19}), graph.random({1, 3, 7, 19})}};
    const ValueId weights = graph.random({19, 3, 3, channels});
    graph.output(graph.add(Conv{window_of({3, 3})}, {graph.input({1, 5, 9, channels}), weights}, {},
                           epilogue));
    Tensor x = random_tensor(DType::kF32, {1, 5, 9, channels}, 1);
    x.set_real(0, NAN);
    x.set_real(x.count() - 1, HUGE_VAL);
    EXPECT_EQ(disagreement(graph, {.inputs = {x}}), "");
  }
}

TEST(CpuPool, NanWinsAMaximum) {
  GraphBuilder graph;
  graph.output(graph.add(Pool{Pool::Kind::kMax, window_of({2})}, {graph.input({1, 4, 1})}));
  EXPECT_EQ(disagreement(graph, {.inputs = {floats({1, 4, 1}, {1, NAN, 2, 3})}}), "");

  GraphBuilder wide;
  wide.output(wide.add(Pool{Pool::Kind::kMax, window_of({3, 3})}, {wide.input({1, 5, 12, 16})}));
  Tensor x = random_tensor(DType::kF32, {1, 5, 12, 16}, 1);
  x.set_real(x.count() / 2, NAN);
  EXPECT_EQ(disagreement(wide, {.inputs = {x}}), "");
}

TEST(CpuGridSample, EveryMode) {
  for (int mode = 0; mode < 18; ++mode) {
    GraphBuilder graph;
    const GridSample op{static_cast<Interpolation>(mode % 3),
                        static_cast<GridSample::Border>(mode / 3 % 3), mode >= 9};
    graph.output(
        graph.add(op, {graph.input({2, 3, 4, 5, 17}), graph.random({2, 2, 7, 3, 3}, -2.5, 2.5)}));
    EXPECT_EQ(disagreement(graph), "");
  }
}

}  // namespace
}  // namespace cuboid::test
