#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "reference/evaluate.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using ::testing::HasSubstr;

std::vector<Tensor> results_of(Op op, const std::vector<Tensor>& inputs) {
  GraphBuilder graph;
  std::vector<ValueId> values;
  for (const Tensor& input : inputs) values.push_back(graph.add_constant(input));
  graph.add(std::move(op), values, {.names = {"tested"}});
  for (const ValueId output : std::vector(graph.nodes().back().outputs)) graph.output(output);
  return reference::evaluate(graph, {});
}

// Empty when the op's first result has these elements.
std::string check(Op op, const std::vector<Tensor>& inputs, const std::vector<double>& expected) {
  const Tensor result = results_of(std::move(op), inputs)[0];
  return difference(result.reshaped({result.count()}),
                    Tensor::of_reals(result.type(), {std::ssize(expected)}, expected), 1e-6);
}

Tensor line(const std::vector<double>& values) { return floats({std::ssize(values)}, values); }
Tensor signal(const std::vector<double>& values) {
  return floats({1, std::ssize(values), 1}, values);
}

TEST(Reference, Convolutions) {
  const Window window = {{.size = 2, .stride = 2, .dilation = 2, .pad_before = 1, .pad_after = 0}};
  EXPECT_EQ(check(Conv{window}, {signal({1, 2, 3, 4}), signal({1, 10})}, {20, 42}), "");
  EXPECT_EQ(check(Conv{{}, 2}, {floats({1, 4}, {1, 2, 3, 4}), floats({2, 2}, {1, 10, 100, 1000})},
                  {21, 4300}),
            "");
  const Window grown = {{.size = 3, .stride = 2, .pad_before = 1, .pad_after = -1}};
  EXPECT_EQ(
      check(ConvTranspose{grown}, {signal({1, 2}), signal({1, 10, 100})}, {10, 102, 20, 200, 0}),
      "");
}

TEST(Reference, PoolsCountPadsButNotOverhang) {
  const Window window = window_of({3}, 2, 1);
  const Tensor x = signal({-1, -2, -3, -4});
  EXPECT_EQ(check(Pool{Pool::Kind::kMean, window, true, true}, {x}, {-1, -3, -2}), "");
  EXPECT_EQ(check(Pool{Pool::Kind::kMean, window, true, false}, {x}, {-1.5, -3, -4}), "");
  EXPECT_EQ(check(Pool{Pool::Kind::kSum, window}, {x}, {-3, -9}), "");
  EXPECT_EQ(check(Pool{Pool::Kind::kMax, window, false, false}, {x}, {-1, -2}), "");
  EXPECT_EQ(check(Pool{Pool::Kind::kMax, window, false, true}, {x}, {0, -2}), "");
  EXPECT_EQ(
      check(PoolIndices{window_of({2, 2})}, {floats({1, 2, 3, 1}, {1, 0, 7, 5, 5, 7})}, {3, 2}),
      "");
}

TEST(Reference, ResizeRules) {
  using Coordinates = Resize::Coordinates;
  const auto linear = [](Coordinates rule, Resize::Axis axis) {
    return Resize{
        .axes = {std::move(axis)}, .interpolation = Interpolation::kLinear, .coordinates = rule};
  };
  const Tensor x = line({0, 12});
  EXPECT_EQ(check(linear(Coordinates::kHalfPixel, {0, 4}), {x}, {0, 3, 9, 12}), "");
  EXPECT_EQ(check(linear(Coordinates::kAlignCorners, {0, 4}), {x}, {0, 4, 8, 12}), "");
  EXPECT_EQ(check(linear(Coordinates::kAsymmetric, {0, 4}), {x}, {0, 6, 12, 12}), "");
  EXPECT_EQ(check(linear(Coordinates::kHalfPixel, {0, 1}), {x}, {6}), "");
  EXPECT_EQ(check(linear(Coordinates::kPytorchHalfPixel, {0, 1}), {x}, {0}), "");
  EXPECT_EQ(check(linear(Coordinates::kHalfPixelSymmetric, {0, 2, 1.25}), {x}, {1.2, 10.8}), "");
  Resize crop = linear(Coordinates::kTfCropAndResize, {0, 3, 0, 0.5, 1.5});
  crop.extrapolation_value = -1;
  EXPECT_EQ(check(crop, {x}, {6, 12, -1}), "");

  // The widened triangle weighs 1, 3, 3, 1.
  Resize smooth = linear(Coordinates::kHalfPixel, {0, 2});
  smooth.antialias = true;
  EXPECT_EQ(check(smooth, {line({56, 0, 0, 0})}, {28, 0}), "");
  smooth.exclude_outside = true;
  EXPECT_EQ(check(smooth, {line({56, 0, 0, 0})}, {24, 0}), "");
  EXPECT_EQ(check(Resize{{{0, 1}}, Interpolation::kCubic}, {line({32, 0, 0, 0})}, {-3}), "");
}

// In floating point, 24.5 / (49.0 / 2) need not be 1.
TEST(Reference, NearestResizeIsExactAtTies) {
  for (int64_t extent = 3; extent < 200; extent += 2) {
    Resize op{.axes = {{0, extent}}, .rounding = Resize::Rounding::kHalfDown};
    EXPECT_EQ(results_of(op, {line({0, 1})})[0].real(extent / 2), 0) << extent;
    op.rounding = Resize::Rounding::kHalfUp;
    EXPECT_EQ(results_of(op, {line({0, 1})})[0].real(extent / 2), 1) << extent;
  }
}

TEST(Reference, GridSampleBorders) {
  const Tensor x = floats({1, 2, 2, 1}, {1, 2, 30, 40});
  const Tensor grid = floats({1, 1, 3, 2}, {0, -1, -1, 1, 2, -1});
  const auto sample = [](GridSample::Border border) {
    return GridSample{Interpolation::kLinear, border, true};
  };
  EXPECT_EQ(check(sample(GridSample::Border::kZeros), {x, grid}, {1.5, 30, 1}), "");
  EXPECT_EQ(check(sample(GridSample::Border::kEdge), {x, grid}, {1.5, 30, 2}), "");
  EXPECT_EQ(check(sample(GridSample::Border::kReflection), {x, grid}, {1.5, 30, 1.5}), "");
  EXPECT_EQ(check(GridSample{}, {signal({1, 2}), signal({NAN, 1e30, 1})}, {0, 0, 1}), "");
}

TEST(Reference, Reductions) {
  const Tensor x = floats({2, 3}, {1, 5, 5, 4, NAN, 2});
  EXPECT_EQ(check(Reduce{Reduce::Kind::kMean, {0}}, {x}, {2.5, NAN, 3.5}), "");
  EXPECT_EQ(check(Reduce{Reduce::Kind::kMin, {1}}, {x}, {1, NAN}), "");
  EXPECT_EQ(check(Reduce{Reduce::Kind::kProduct, {0}}, {int64s({3}, {2, 3, -4})}, {-24}), "");
  EXPECT_EQ(check(ArgReduce{1, true, false}, {x}, {1, 1}), "");
  EXPECT_EQ(check(ArgReduce{1, true, true}, {x}, {2, 1}), "");
  EXPECT_EQ(check(ArgReduce{1, false, false}, {x}, {0, 1}), "");
  EXPECT_EQ(values_of(results_of(TopK{1, 2}, {x})[1]), (std::vector<double>{1, 2, 1, 0}));
  EXPECT_EQ(check(TopK{1, 2, false}, {x}, {1, 5, 2, 4}), "");
  EXPECT_EQ(check(Cumulate{Cumulate::Kind::kSum, 0, true, true}, {line({1, 2, 3})}, {5, 3, 0}), "");
  EXPECT_EQ(check(Softmax{0}, {line({1000, 1000})}, {0.5, 0.5}), "");
  EXPECT_EQ(check(Softmax{0, true}, {line({0, -1000})}, {0, -1000}), "");
  EXPECT_EQ(
      check(MatMul{}, {floats({2, 1, 2}, {1, 2, 3, 4}), floats({1, 2, 2}, {1, 10, 100, 1000})},
            {201, 2010, 403, 4030}),
      "");
}

TEST(Reference, EmptyTensors) {
  const Tensor none = floats({2, 0}, {});
  EXPECT_EQ(check(Reduce{Reduce::Kind::kSum, {1}}, {none}, {0, 0}), "");
  EXPECT_EQ(check(Reduce{Reduce::Kind::kMax, {1}}, {none}, {-HUGE_VAL, -HUGE_VAL}), "");
  EXPECT_EQ(check(Reduce{Reduce::Kind::kMean, {1}}, {none}, {NAN, NAN}), "");
  EXPECT_EQ(check(MatMul{}, {none, floats({0, 1}, {})}, {0, 0}), "");
  EXPECT_EQ(check(Concat{1}, {none, floats({2, 1}, {1, 2})}, {1, 2}), "");
  EXPECT_EQ(results_of(Transpose{{1, 0}}, {none})[0].extents(), (Extents{0, 2}));
}

TEST(Reference, GroupNormUnderALargeMean) {
  const Norm norm{.axes = {0}, .channel_axis = 1, .group_size = 2, .epsilon = 0};
  EXPECT_EQ(check(norm, {floats({2, 4}, {1e6 - 2, 1e6 + 2, 0, 0, 1e6 + 2, 1e6 - 2, 8, 8})},
                  {-1, 1, -1, -1, 1, -1, 1, 1}),
            "");
  const std::vector<Tensor> both =
      results_of(NormCoefficients{norm}, {floats({1, 2}, {1, 5}), line({2, 4}), line({10, 20})});
  EXPECT_EQ(values_of(both[0]), (std::vector<double>{1, 2}));
  EXPECT_EQ(values_of(both[1]), (std::vector<double>{7, 14}));
}

TEST(Reference, Quantisation) {
  const Tensor zero_point = Tensor::of_reals(DType::kI8, {1}, std::vector<double>{1});
  EXPECT_EQ(check(Quantize{}, {line({1, 3, 1000}), line({2}), zero_point}, {1, 3, 127}), "");
  EXPECT_EQ(
      check(Dequantize{},
            {Tensor::of_reals(DType::kI8, {1}, std::vector<double>{-128}), line({2}), zero_point},
            {-258}),
      "");
}

TEST(Reference, DataMovement) {
  const Tensor x = floats({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(check(Transpose{{1, 0}}, {x}, {1, 4, 2, 5, 3, 6}), "");
  EXPECT_EQ(check(Slice{{{1, 2, -1}, {0, 2, 2}}}, {x}, {4, 6, 1, 3}), "");
  EXPECT_EQ(check(Concat{1}, {floats({2, 1}, {8, 9}), x}, {8, 1, 2, 3, 9, 4, 5, 6}), "");
  EXPECT_EQ(check(Expand{{2, 2}}, {floats({2, 1}, {8, 9})}, {8, 8, 9, 9}), "");
  const auto pad = [](Pad::Mode mode) { return Pad{mode, {4}, {1}}; };
  const Tensor row = line({1, 2, 3});
  EXPECT_EQ(check(pad(Pad::Mode::kConstant), {row, floats({}, {9})}, {9, 9, 9, 9, 1, 2, 3, 9}), "");
  EXPECT_EQ(check(pad(Pad::Mode::kReflect), {row}, {1, 2, 3, 2, 1, 2, 3, 2}), "");
  EXPECT_EQ(check(pad(Pad::Mode::kSymmetric), {row}, {3, 3, 2, 1, 1, 2, 3, 3}), "");
  EXPECT_EQ(check(pad(Pad::Mode::kEdge), {row}, {1, 1, 1, 1, 1, 2, 3, 3}), "");
  EXPECT_EQ(check(pad(Pad::Mode::kWrap), {row}, {3, 1, 2, 3, 1, 2, 3, 1}), "");
}

TEST(Reference, GatherAndScatter) {
  const Tensor x = floats({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(check(Gather{1}, {x, int64s({1, 2}, {-1, 0})}, {3, 1, 6, 4}), "");
  const std::vector<Tensor> twice = {x, int64s({1, 2}, {1, 1}), floats({2, 2}, {10, 20, 30, 40})};
  EXPECT_EQ(check(Scatter{1}, twice, {1, 20, 3, 4, 40, 6}), "");
  EXPECT_EQ(check(Scatter{1, Scatter::Combine::kAdd}, twice, {1, 32, 3, 4, 75, 6}), "");
  EXPECT_THAT(
      error_of([&] { results_of(Gather{1}, {x, int64s({1, 1}, {3})}); }),
      HasSubstr("node \"tested\" (Gather): the index 3 is out of range for axis 1 of [2,3]"));
}

TEST(Reference, SymbolsAndEpilogues) {
  GraphBuilder graph;
  const Dim length = graph.symbol("length");
  const ValueId x = graph.input({1, length, 1});
  Expr plus;
  const int own = plus.operand(0, DType::kF32);
  plus.apply(ScalarOp::kAdd, own, plus.operand(1, DType::kF32));
  graph.output(
      graph.add(Pool{Pool::Kind::kSum, window_of({2})}, {x}, {}, {plus, {graph.scalar(100, 3)}}));
  graph.output(graph.add(Iota{length}, {}));
  graph.output(graph.add(DimValues{{1}, {length * 2}}, {}));
  const std::vector<Tensor> outputs = reference::evaluate(graph, std::vector{signal({1, 2, 4})});
  EXPECT_EQ(values_of(outputs[0]), (std::vector<double>{103, 106}));
  EXPECT_EQ(values_of(outputs[1]), (std::vector<double>{0, 1, 2}));
  EXPECT_EQ(values_of(outputs[2]), (std::vector<double>{6}));
}

}  // namespace
}  // namespace cuboid::test
