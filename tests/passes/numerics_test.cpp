#include "passes/numerics.hpp"

#include <gtest/gtest.h>

#include "support/graphs.hpp"

namespace cuboid::test {
namespace {

using enum DType;
using passes::assign_numerics;

TEST(Numerics, WhatFlowsFromAProductIsNarrowUnlessItIsSummed) {
  GraphBuilder g;
  const ValueId x = g.input({1, 6, 4});
  const ValueId y = g.conv(x, 4, window_of({1}));
  const ValueId kept = g.relu(y);
  const ValueId summed = g.map(ScalarOp::kNeg, {y});
  const ValueId sum = g.add(Reduce{.axes = {1}}, {summed});
  g.output(kept);
  g.output(sum);
  const Graph half = assign_numerics(g, Precision::kBf16);
  EXPECT_EQ(half.producer(y).numerics.products, Arithmetic{kBF16});
  for (const ValueId value : {y, kept}) EXPECT_EQ(half.stored_type(value), kBF16);
  for (const ValueId value : {x, summed, sum}) EXPECT_EQ(half.stored_type(value), kF32);

  const Graph tf32 = assign_numerics(g, Precision::kTf32);
  EXPECT_EQ(tf32.producer(y).numerics.products, (Arithmetic{kF32, true}));
  EXPECT_EQ(tf32.stored_type(y), kF32);
}

TEST(Numerics, ANodesOwnPrecisionAndOtherTypesAreLeftAlone) {
  GraphBuilder g;
  const ValueId x = g.input({3, 3});
  const ValueId wide = g.input({3, 3}, kF64);
  const ValueId pinned = g.add(MatMul{}, {x, x}, {.precision = Precision::kFp32});
  const ValueId exact = g.add(MatMul{}, {wide, wide});
  g.output(pinned);
  g.output(exact);
  const Graph half = assign_numerics(g, Precision::kFp16);
  EXPECT_EQ(half.producer(pinned).numerics.products, Arithmetic{kF32});
  EXPECT_EQ(half.producer(exact).numerics.products, Arithmetic{kF64});
  EXPECT_EQ(half.stored_type(pinned), kF32);
  EXPECT_EQ(half.stored_type(exact), kF64);
}

TEST(Numerics, PositionsStayInFloat32) {
  GraphBuilder g;
  const ValueId image = g.input({1, 4, 4, 2});
  const ValueId grid = g.conv(image, 2, window_of({1, 1}));
  g.output(g.add(GridSample{}, {image, grid}));
  EXPECT_EQ(assign_numerics(g, Precision::kFp16).stored_type(grid), kF32);
}

TEST(Numerics, AnAffineMapOfPositionsIsExact) {
  GraphBuilder g;
  const ValueId x = g.input({1, 4, 4, 3});
  const ValueId points = g.relu(x);
  const ValueId grid = g.conv(points, 2, window_of({1, 1}));
  const ValueId features = g.conv(x, 2, window_of({1, 1}));
  g.output(g.add(GridSample{}, {features, grid}));
  for (const Precision precision : {Precision::kTf32, Precision::kFp16}) {
    const Graph assigned = assign_numerics(g, precision);
    EXPECT_FALSE(assigned.producer(grid).numerics.products.is_reduced());
    EXPECT_EQ(assigned.stored_type(points), kF32);
    EXPECT_TRUE(assigned.producer(features).numerics.products.is_reduced());
  }
}

}  // namespace
}  // namespace cuboid::test
