#include <gtest/gtest.h>

#include <cmath>

#include "cuda/networks.hpp"
#include "cuda/rig.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using enum Precision;
using enum ScalarOp;

// Under a 16-bit precision, what follows a convolution is stored in 16 bits.
ValueId half_tensor(GraphBuilder& g, const Shape& shape, int64_t channels) {
  return g.conv(g.input(shape), channels, Window(shape.size() - 2));
}

TEST(Map, FloatFunctions) {
  GraphBuilder g;
  const ValueId x = g.input({3, 11});
  const ValueId y = g.input({1, 11});
  for (const ScalarOp op :
       {kNeg,  kAbs,   kSign,  kFloor, kCeil,  kRound, kSqrt,    kExp,     kExpm1,
        kLog,  kLog1p, kSin,   kCos,   kTan,   kAsin,  kAcos,    kAtan,    kSinh,
        kCosh, kTanh,  kAsinh, kAcosh, kAtanh, kErf,   kSigmoid, kSoftplus}) {
    g.output(g.map(op, {x}));
  }
  for (const ScalarOp op : {kSub, kDiv, kMod, kRemainder, kPow, kMin, kMax, kLessEqual})
    g.output(g.map(op, {x, y}));
  expect_right(g);
}

TEST(Map, IntegersWrapAndSaturate) {
  GraphBuilder g;
  const ValueId a = g.input({8}, DType::kI8);
  const ValueId b = g.input({8}, DType::kI8);
  const ValueId real = g.input({8});
  for (const ScalarOp op : {kMul, kDiv, kMod, kRemainder, kPow, kXor, kShiftLeft, kShiftRight})
    g.output(g.map(op, {a, b}));
  for (const DType type : {DType::kU8, DType::kI64, DType::kBool, DType::kF16, DType::kBF16})
    g.output(g.cast(real, type));
  const auto bytes = [](const std::vector<int64_t>& values) {
    return Tensor::of_integers(DType::kI8, {8}, values);
  };
  expect_right(
      g, {.inputs = {bytes({-128, -7, 7, 100, 5, -1, 0, 3}), bytes({-1, 2, -2, 3, 0, -3, 0, 9}),
                     floats({8}, {-1e30, -2.7, 0, 0.3, 255.9, 70000, 1e30, NAN})}});
}

TEST(Movement, ViewsOfViews) {
  GraphBuilder g;
  const Dim length = g.symbol("length");
  const ValueId x = g.input({2, 19, length, 6});
  const ValueId turned = g.transpose(x, {0, 2, 3, 1});
  g.output(turned);
  g.output(g.add(Slice{{{0, 2}, {length - 1, length, -1}, {1, 2, 3}, {2, 16}}}, {turned}));
  g.output(g.reshape(turned, {length * 12, 19}));
  g.output(g.add(Expand{{2, 19, length, 6}}, {g.input({1, 19, 1, 6})}));
  g.output(g.add(Concat{2}, {x, g.relu(x), x}));
  g.output(x);
  g.output(g.add(Iota{length}, {}));
  g.output(g.add(DimValues{{2}, {length * 3, 4}}, {}));
  expect_right(g, {.symbols = {{5}, {1}, {33}}});
}

TEST(Movement, FlattenDropsChannelPadding) {
  GraphBuilder g;
  const ValueId x = half_tensor(g, {2, 3, 4, 8}, 5);
  g.output(g.map(kTanh, {g.reshape(x, {2, 60})}));
  g.output(g.conv(x, 3, Window(2)));
  expect_right(g, {.precision = kFp16});
}

TEST(Movement, EveryPadMode) {
  GraphBuilder g;
  const ValueId x = g.input({2, 3, 8});
  g.output(g.add(Pad{Pad::Mode::kConstant, {1, 0, 0}, {0, 2, 0}}, {x, g.scalar(7)}));
  for (const auto mode :
       {Pad::Mode::kReflect, Pad::Mode::kEdge, Pad::Mode::kWrap, Pad::Mode::kSymmetric}) {
    g.output(g.add(Pad{mode, {0, 5, 2}, {1, 4, 3}}, {x}));
  }
  expect_right(g);
}

TEST(Movement, GatherAndScatter) {
  GraphBuilder g;
  const ValueId x = g.input({3, 5, 4});
  const ValueId indices = g.input({1, 7, 4}, DType::kI64);
  const ValueId updates = g.input({3, 7, 4});
  g.output(g.add(Gather{1}, {x, g.map(kNeg, {indices})}));
  for (const auto combine :
       {Scatter::Combine::kReplace, Scatter::Combine::kAdd, Scatter::Combine::kMin}) {
    g.output(g.add(Scatter{1, combine}, {x, indices, updates}));
  }
  expect_right(g);
}

TEST(Movement, GatherOfChannels) {
  for (const Precision precision : {Precision::kFp32, Precision::kFp16}) {
    GraphBuilder g;
    const ValueId x = g.add(Slice{{{0, 37}, {0, 3}, {8, 24}}}, {g.input({37, 3, 40})});
    for (const Extents& extents : {Extents{1, 1, 24}, {37, 1, 12}, {1, 3, 7}}) {
      const ValueId taken = g.add(Gather{2}, {x, g.random(extents, -24, 24, DType::kI32)});
      g.output(g.map(kMul, {taken, g.random({37, 1, extents.back()})}));
    }
    for (const DType type : {DType::kI64, DType::kU8, DType::kBool}) {
      g.output(g.add(Gather{1}, {g.input({5, 9}, type), g.random({1, 16}, -9, 9, DType::kI64)}));
    }
    expect_right(g, {.precision = precision});
  }
}

TEST(Lines, Reductions) {
  GraphBuilder g;
  const ValueId x = g.input({3, 700, 5});
  const ValueId whole = g.input({4, 40}, DType::kI32);
  g.output(g.add(Reduce{Reduce::Kind::kSum, {1}}, {x}));
  g.output(g.add(Reduce{Reduce::Kind::kMax, {0, 2}}, {x}));
  g.output(g.add(Reduce{Reduce::Kind::kProduct, {2}}, {x}));
  g.output(g.add(Reduce{Reduce::Kind::kMean, {1}}, {whole}));
  g.output(g.add(Reduce{Reduce::Kind::kMin, {1}}, {g.input({2, 0})}));
  g.output(g.add(ArgReduce{.axis = 1, .last_of_ties = true}, {whole}));
  g.output(g.add(ArgReduce{.axis = 1, .largest = false}, {x}));
  g.output(g.add(Softmax{1, true}, {x}));
  g.output(g.add(Cumulate{.axis = 1, .exclusive = true, .reverse = true}, {x}));
  for (const bool largest : {true, false}) {
    const ValueId values = g.add(TopK{1, 6, largest}, {whole});
    g.output(values);
    g.output(values + 1);
  }
  expect_right(g);
}

Tensor with_values(Tensor tensor, int64_t first, int64_t end, double value) {
  for (int64_t i = first; i < end; ++i) tensor.set_real(i, value);
  return tensor;
}

// Holds each layer to a number of launches, so that the test reaches the path that it is about.
auto launches(size_t count) {
  return [=](cuda::Tactics& tactics) { EXPECT_EQ(tactics.offered[0].kernels.size(), count); };
}

GraphBuilder one_of_each_line_op(const Shape& shape) {
  GraphBuilder g;
  Shape open = shape;
  if (open[1] == 0) open[1] = g.symbol("length");
  const ValueId x = g.input(open);
  g.output(g.add(Reduce{Reduce::Kind::kMean, {1}}, {x}));
  g.output(g.add(ArgReduce{.axis = 1, .last_of_ties = true}, {x}));
  g.output(g.add(Softmax{1}, {x}));
  g.output(g.add(Cumulate{.axis = 1, .reverse = true}, {x}));
  return g;
}

TEST(Lines, FewLongOnesAreCutIntoParts) {
  // The maximum is a tie across parts, and the second line's first part is all masked.
  const Tensor ties = with_values(random_tensor(DType::kF32, {2, 70001}, 1), 30000, 40000, 2);
  expect_right(one_of_each_line_op({2, 70001}),
               {.inputs = {with_values(ties, 70001, 110000, -INFINITY)}, .tamper = launches(2)});
}

TEST(Lines, AnOpenLengthIsCutWhenItIsLong) {
  for (const int64_t typical : {3, 40}) {  // a thread for each line, and a warp
    expect_right(
        one_of_each_line_op({3, 0}),
        {.symbols = {{typical}, {1}, {typical * 64}, {typical * 900}}, .tamper = launches(2)});
  }
}

TEST(Lines, ANormOfOneLongLine) {
  GraphBuilder g;
  g.output(g.add(Norm{.axes = {1}}, {g.input({2, g.symbol("length")})}));
  // The parts' means differ, and are large beside the spread.
  const Tensor x = with_values(random_tensor(DType::kF32, {2, 9001}, 3, 299, 301), 10, 3000, 303);
  expect_right(g, {.inputs = {x}, .tolerance = 1e-4, .choose_for = {40}});
}

TEST(Sort, MergesRunsStably) {
  GraphBuilder g;
  const ValueId x = g.input({2, 1301, 3});
  for (const TopK& op : {TopK{1, 1301, true}, TopK{1, 300, false}, TopK{1, 7, false}}) {
    const ValueId values = g.add(op, {x});
    g.output(values);
    g.output(values + 1);
  }
  Tensor data = random_tensor(DType::kF32, {2, 1301, 3}, 1, -40, 40);
  for (int64_t i = 0; i < data.count(); ++i)
    data.set_real(i, i % 97 == 0 ? NAN : std::round(data.real(i)));
  expect_right(g, {.inputs = {data}, .tolerance = 1e-30, .tamper = launches(3)});
}

TEST(Sort, TakesAnOpenLength) {
  GraphBuilder g;
  const Dim length = g.symbol("length");
  const ValueId values = g.add(TopK{1, length, true}, {g.input({2, length}, DType::kI32)});
  g.output(values);
  g.output(values + 1);
  expect_right(g, {.symbols = {{5}, {1}, {256}, {257}, {1024}, {4100}}});
}

TEST(Scatter, CombinesGroupsOfAnySize) {
  GraphBuilder g;
  const Dim length = g.symbol("length");
  const ValueId x = g.input({300, 2}, DType::kI32);
  const ValueId indices = g.input({length, 1}, DType::kI64);
  g.output(
      g.add(Scatter{0, Scatter::Combine::kAdd}, {x, indices, g.input({length, 2}, DType::kI32)}));
  // In the longest, one target takes enough updates for three levels of the tree.
  for (const int64_t count : {1, 700, 70000}) {
    const Tensor spread = random_tensor(DType::kI64, {count, 1}, 2, -300, 300);
    expect_right(g, {.symbols = {{count}},
                     .inputs = {random_tensor(DType::kI32, {300, 2}, 1, -99, 99),
                                with_values(spread, count / 20, count, count > 1 ? 150 : -1),
                                random_tensor(DType::kI32, {count, 2}, 3, -99, 99)}});
  }
}

TEST(Scatter, ReportsAnIndexOutOfRangeWhenItCombines) {
  GraphBuilder g;
  const ValueId x = g.input({4});
  g.output(g.add(Scatter{0, Scatter::Combine::kAdd}, {x, g.input({4}, DType::kI64), x}));
  GraphBuilder oracle;  // the reference would refuse it first
  oracle.output(oracle.input({4}));
  oracle.input({4}, DType::kI64);
  const Check check{.inputs = {floats({4}, {1, 2, 3, 4}), int64s({4}, {0, 4, -5, 1})},
                    .oracle = &oracle};
  EXPECT_NE(error_of([&] { expect_right(g, check); }).find("an index is out of range"),
            std::string::npos);
}

TEST(Lines, NormsUnderALargeMean) {
  GraphBuilder g;
  const ValueId x = g.input({2, 9, 25, 21, 16});
  g.output(normed(g, x, 4));
  g.output(g.add(Norm{.axes = {4}}, {x}));
  g.output(g.add(Norm{.axes = {2, 3, 4}, .channel_axis = 1, .group_size = 3}, {x}));
  expect_right(g, {.families = {"channel sums", "lines"},
                   .inputs = {random_tensor(DType::kF32, {2, 9, 25, 21, 16}, 3, 299, 301)},
                   .tolerance = 1e-4});
}

std::vector<Dim> grids_of(const Graph& graph, int64_t multiprocessors) {
  std::vector<Dim> grids;
  expect_right(graph, {.multiprocessors = multiprocessors, .tamper = [&](cuda::Tactics& tactics) {
                         for (const cuda::Kernel& kernel : tactics.offered[0].kernels)
                           grids.push_back(kernel.launch.blocks);
                       }});
  return grids;
}

TEST(Lines, GridsDoNotDependOnTheGpuThatBuilds) {
  GraphBuilder g;
  g.output(g.add(Reduce{Reduce::Kind::kSum, {0}}, {g.input({20, 600})}));
  EXPECT_EQ(grids_of(g, 2), grids_of(g, 132));
}

TEST(Lines, WrongLanesFailToCompileWithASentence) {
  std::unique_ptr<cuda::Compiler> nvrtc;
  if (const std::string why = error_of([&] { nvrtc = cuda::open_nvrtc(75, 0); }); !nvrtc)
    GTEST_SKIP() << why;
  GraphBuilder g;
  g.output(g.add(Softmax{1}, {g.input({3, 40})}));
  std::string source;
  expect_right(g, {.tamper = [&](cuda::Tactics& tactics) {
                 source = tactics.offered[0].kernels[0].source;
               }});
  constexpr std::string_view kRight = "kLanes = 32";
  source.replace(source.find(kRight), kRight.size(), "kLanes = 48");
  EXPECT_NE(error_of([&] { nvrtc->compile(source); }).find("one thread, a warp or the block."),
            std::string::npos);
}

TEST(Pool, EveryRule) {
  GraphBuilder g;
  const ValueId x = g.input({2, 5, 8, 9, 6});
  const Window window = {axis(2, 2, 1, 0), axis(3, 2, 1, 1), axis(2, 3, 0, 1, 2)};
  for (const auto kind : {Pool::Kind::kMax, Pool::Kind::kMean}) {
    for (const bool zeros : {false, true}) g.output(g.add(Pool{kind, window, true, zeros}, {x}));
  }
  g.output(g.add(PoolIndices{window}, {x}));
  expect_right(g);
}

TEST(Pool, LanesShareAHugeWindow) {
  for (const int64_t side : {11, 33}) {  // a warp, and a block
    GraphBuilder g;
    const ValueId x = g.input({1, side, side, side + 1, 2});
    const Window window = {axis(side, 1, 0, 0), axis(side + 1, 1, 1, 0), axis(side, 1, 0, 0)};
    g.output(g.add(Pool{.kind = Pool::Kind::kMean, .window = window}, {x}));
    g.output(
        g.add(Pool{.window = window, .pads_are_zeros = true}, {g.map(kNeg, {g.map(kAbs, {x})})}));
    g.output(g.add(PoolIndices{window}, {g.map(kRound, {x})}));
    expect_right(g);
  }
}

TEST(Pool, TilesOf16BitMaxima) {
  GraphBuilder g;
  const ValueId x = half_tensor(g, {2, 5, 8, 9, 8}, 20);
  g.output(g.add(Pool{.window = window_of({3, 3, 3}, 1, 1)}, {x}));
  g.output(g.add(Pool{.window = {axis(1, 1, 0, 0), axis(3, 2, 0, 1), axis(3, 2, 1, 1)},
                      .pads_are_zeros = true},
                 {x}));
  g.output(g.add(Pool{.window = window_of({2, 2, 2}, 2), .ceil_mode = true}, {x}));
  expect_right(g, {.precision = kFp16, .families = {"max pool"}});
}

TEST(Resize, EveryCoordinateRule) {
  GraphBuilder g;
  const Dim height = g.symbol("height");
  const ValueId x = g.input({2, height, 6, 4});
  for (int rule = 0; rule <= static_cast<int>(Resize::Coordinates::kTfCropAndResize); ++rule) {
    Resize op{.axes = {{1, 9, 0, 0.2, 1.1}, {2, 3, rule == 1 ? 0.6 : 0.5}},
              .coordinates = static_cast<Resize::Coordinates>(rule),
              .rounding = static_cast<Resize::Rounding>(rule % 4),
              .extrapolation_value = 3};
    g.output(g.add(op, {x}));
    op.interpolation = rule % 2 == 0 ? Interpolation::kLinear : Interpolation::kCubic;
    op.antialias = rule >= 3;
    op.exclude_outside = rule == 1;
    g.output(g.add(op, {x}));
  }
  expect_right(g, {.symbols = {{6}, {1}, {20}}});
}

TEST(Resize, TrilinearWithASkip) {
  GraphBuilder g;
  const ValueId x = half_tensor(g, {2, 3, 4, 5, 8}, 16);
  const Resize op{.axes = {{1, 6, 2}, {2, 8, 2}, {3, 10, 2}},
                  .interpolation = Interpolation::kLinear};
  const ValueId sum = g.map(kAdd, {g.add(op, {x}), half_tensor(g, {2, 6, 8, 10, 8}, 16)});
  g.output(normed(g, sum, 2));
  expect_right(g, {.precision = kFp16});
}

TEST(GridSample, EveryBorder) {
  GraphBuilder g;
  const ValueId x = g.input({2, 3, 4, 5, 4});
  const ValueId grid = g.map(kMul, {g.input({2, 4, 2, 6, 3}), g.scalar(2.5, 5)});
  for (int i = 0; i < 6; ++i) {
    g.output(g.add(GridSample{static_cast<Interpolation>(i / 2),
                              static_cast<GridSample::Border>(i % 3), i % 2 == 0},
                   {x, grid}));
  }
  expect_right(g);
}

}  // namespace
}  // namespace cuboid::test
