#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>

#include "import/common/contraction.hpp"
#include "import/common/elementwise.hpp"
#include "import/common/indexing.hpp"
#include "import/common/layers.hpp"
#include "import/common/layout.hpp"
#include "reference/evaluate.hpp"
#include "support/tensors.hpp"

namespace cuboid::importer {
namespace {

using Numbers = std::vector<double>;

class Common : public testing::Test {
 protected:
  Dim symbol(const char* name) { return Dim::symbol(builder.graph().add_symbol(name)); }
  Value input(const Shape& shape, DType type = DType::kF32) {
    return {builder, builder.graph().add_input(text("x{}", inputs++), {type, shape})};
  }
  Value int64s(const Extents& extents, const Extents& values) {
    return builder.constant(test::int64s(extents, values));
  }
  Numbers run(Value result, const std::vector<Tensor>& feeds) {
    Graph graph = builder.graph();
    graph.add_output("y", result.id());
    return test::values_of(reference::evaluate(graph, feeds).front());
  }
  template <typename T>
  bool has_node() {
    const auto& nodes = builder.graph().nodes();
    return std::any_of(nodes.begin(), nodes.end(), [](const Node& n) { return n.as<T>(); });
  }

  GraphBuilder builder;
  int inputs = 0;
};

TEST(PlainestRatio, RecoversWhatTheAuthorMeant) {
  const auto spelled = [](double value) {
    const auto ratio = plainest_ratio(value, DType::kF32);
    return ratio ? text("{}/{}", ratio->numerator.value(), ratio->denominator.value()) : "none";
  };
  EXPECT_EQ(spelled(0.7F), "7/10");
  EXPECT_EQ(spelled(1.0F / 3), "1/3");
  EXPECT_EQ(spelled(97.0F / 41), "97/41");
  EXPECT_EQ(spelled(-2.5), "-5/2");
  EXPECT_EQ(spelled(0), "0/1");
  EXPECT_EQ(spelled(1e-30F), "none");
  EXPECT_EQ(spelled(std::numeric_limits<double>::infinity()), "none");
  EXPECT_EQ(spelled(std::numeric_limits<double>::quiet_NaN()), "none");
}

TEST_F(Common, FoldsConstantsButDoesNotBlowThemUp) {
  const Value one = builder.scalar(1, DType::kF32);
  EXPECT_EQ(test::values_of(*(expand(one, {3}) + one).constant()), (Numbers{2, 2, 2}));
  EXPECT_FALSE(expand(one, {4096, 4096}).constant());
  EXPECT_THROW(expand(one, {1 << 25, 1 << 25}), Refusal);
}

TEST_F(Common, KeepsTheScalesOfQuantisedConstants) {
  const Value code = builder.scalar(3, DType::kI8);
  EXPECT_FALSE(builder.add(Dequantize{}, {code, builder.scalar(2, DType::kF32), code}).constant());
}

TEST_F(Common, ShapeArithmeticInFloatsStaysExact) {
  const Dim n = symbol("n");
  const Value size = cast(builder.dim_values({n, 10}, {2}), DType::kF32);
  const Value scaled = unary(ScalarOp::kFloor, size * builder.scalar(0.7, DType::kF32));
  const Ratios ratios = *cast(scaled, DType::kI64).ratios();
  EXPECT_TRUE(ratios[0].numerator == floor_div(n * 7, 10));
  EXPECT_EQ(ratios[1].numerator.value(), 7);
}

TEST_F(Common, AComparisonOfSizesIsRightOnBothSides) {
  const Value size = builder.dim_scalar(symbol("n"));
  const Value picked = map(size, [](Scalar n) { return (n < 5).select(n * 2, n.number(3)); });
  const Dim dim = picked.ratios()->front().numerator;
  for (int64_t n = 1; n < 9; ++n) EXPECT_EQ(dim.evaluate(std::array{n}), n < 5 ? n * 2 : 3);
  EXPECT_TRUE(builder.graph().signature().requirements.empty());
}

TEST_F(Common, AnAssumptionBecomesARequirement) {
  const Dim n = symbol("n");
  input({n});
  EXPECT_FALSE(builder.assume_at_least(floor_mod(n, 2) - 1, 0));
  EXPECT_TRUE(builder.assume_at_least(n - 4, 0));
  const Signature& signature = builder.graph().signature();
  EXPECT_NO_THROW(bind_symbols(signature, std::array{Extents{4}}));
  EXPECT_THROW(bind_symbols(signature, std::array{Extents{3}}), Error);
}

Extents python_slice(int64_t extent, int64_t begin, int64_t end, int64_t step) {
  const int64_t lowest = step > 0 ? 0 : -1;
  const auto limited = [&](int64_t i) {
    return std::clamp(i < 0 ? i + extent : i, lowest, extent + lowest);
  };
  Extents picked;
  for (int64_t i = limited(begin); step > 0 ? i < limited(end) : i > limited(end); i += step) {
    picked.push_back(i);
  }
  return picked;
}

TEST_F(Common, SlicesOfAnOpenAxisFollowPython) {
  const Dim n = symbol("n");
  const Value x = input({n}, DType::kI64);
  const Extents bounds = {INT64_MIN, -7, -2, -1, 0, 1, 3, 7, INT64_MAX};
  for (const int64_t step : {1, 2, -1, -3}) {
    for (const int64_t begin : bounds) {
      for (const int64_t end : bounds) {
        const Slice::Range range = python_range(builder, n, begin, end, step);
        slice(x, {range});
        for (int64_t extent = 1; extent < 10; ++extent) {
          const std::array symbols = {extent};
          Extents picked;
          for (int64_t i = 0; i < range.count.evaluate(symbols); ++i) {
            picked.push_back(range.start.evaluate(symbols) + (i * range.step));
          }
          ASSERT_EQ(picked, python_slice(extent, begin, end, step))
              << begin << ":" << end << ":" << step << " of " << extent;
        }
      }
    }
  }
  for (int64_t extent = 1; extent < 10; ++extent) {
    EXPECT_NO_THROW(bind_symbols(builder.graph().signature(), std::array{Extents{extent}}));
  }
}

TEST_F(Common, SamePaddingFollowsTensorFlowAtEverySize) {
  const Value x = input({1, symbol("n"), 1});
  for (const int64_t size : {1, 2, 3, 4}) {
    for (const int64_t stride : {1, 2, 3}) {
      Window window = {{size, stride}};
      set_same_padding(window, x);
      for (int64_t n = 1; n < 9; ++n) {
        const int64_t total = std::max<int64_t>(size - (n % stride == 0 ? stride : n % stride), 0);
        EXPECT_EQ(window[0].pad_before.evaluate(std::array{n}), total / 2);
        EXPECT_EQ(window[0].pad_after.evaluate(std::array{n}), total - (total / 2));
      }
    }
  }
}

TEST_F(Common, ACoordinateOutOfRangeFailsThoughItsFlatPositionExists) {
  const Value table = input({2, 3});
  const Value picked = gather_nd(table, input({1, 2}, DType::kI64), 0);
  const Tensor data = test::floats({2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(run(picked, {data, test::int64s({1, 2}, {-1, -3})}), Numbers{3});
  EXPECT_THROW(run(picked, {data, test::int64s({1, 2}, {0, 4})}), Error);
}

TEST_F(Common, AssigningABoxNeedsNoScatter) {
  const Value data = input({2, 3});
  const Value updates = input({2});
  const std::vector feeds = {test::floats({2, 3}, {0, 1, 2, 3, 4, 5}), test::floats({2}, {8, 9})};
  const auto assigned = [&](const Extents& coordinates) {
    return run(scatter_nd(data, int64s({2, 2}, coordinates), updates, {}), feeds);
  };
  EXPECT_EQ(assigned({1, 1, 1, 2}), (Numbers{0, 1, 2, 3, 8, 9}));
  EXPECT_EQ(assigned({0, 1, 1, 1}), (Numbers{0, 8, 2, 3, 9, 5}));
  EXPECT_FALSE(has_node<Scatter>());
  EXPECT_EQ(assigned({1, 2, 1, 1}), (Numbers{0, 1, 2, 3, 9, 8}));
  EXPECT_EQ(assigned({0, 0, 1, 1}), (Numbers{8, 1, 2, 3, 9, 5}));
}

// As PyTorch's exporters write one: a range for each axis, broadcast and stacked.
Value grid_of(Value rows, Value columns) {
  const Shape grid = {rows.extent(0), columns.extent(0)};
  return concat(
      {unsqueeze(expand(unsqueeze(rows, {1}), grid), {2}), unsqueeze(expand(columns, grid), {2})},
      2);
}

TEST_F(Common, ALargeGridOfIndicesIsNeverMade) {
  const Value data = input({301, 302});
  const Value from_one = iota(builder, 300) + builder.dim_scalar(1);
  const Value assigned =
      scatter_nd(data, grid_of(from_one, from_one), input({300, 300}), Scatter::Combine::kReplace);
  const Tensor updates = test::random_tensor(DType::kF32, {300, 300}, 1);
  const Numbers result = run(assigned, {Tensor(DType::kF32, {301, 302}), updates});
  EXPECT_EQ(result[302], 0);
  EXPECT_EQ(result[(2 * 302) + 3], updates.real(300 + 2));
  EXPECT_FALSE(has_node<Scatter>());
  for (const Node& node : builder.graph().nodes())
    EXPECT_TRUE(!node.as<Constant>() || node.as<Constant>()->value.count() <= 300);
}

TEST_F(Common, AssigningToATransposedBox) {
  const Value turned = transpose(input({1, 2, 3}), {2, 0, 1});
  const Value assigned = scatter_nd(turned, int64s({2, 1}, {1, 2}), input({2, 1, 2}), {});
  EXPECT_EQ(run(assigned, {test::floats({1, 2, 3}, {0, 1, 2, 3, 4, 5}),
                           test::floats({2, 1, 2}, {6, 7, 8, 9})}),
            (Numbers{0, 3, 6, 7, 8, 9}));
}

TEST_F(Common, GatheringAGridTakesEachAxisApart) {
  const Value data = input({2, 3});
  const std::vector feeds = {test::floats({2, 3}, {0, 1, 2, 3, 4, 5})};
  const auto gathered = [&](const Extents& rows, const Extents& columns) {
    const Value grid =
        grid_of(int64s({std::ssize(rows)}, rows), int64s({std::ssize(columns)}, columns));
    return run(gather_nd(data, grid, 0), feeds);
  };
  EXPECT_EQ(gathered({0, 0, 1, 1}, {0, 2}), (Numbers{0, 2, 0, 2, 3, 5, 3, 5}));
  EXPECT_TRUE(has_node<Resize>());
  EXPECT_FALSE(has_node<Gather>());
  EXPECT_EQ(gathered({1, 1}, {0, 0, 1, -1}), (Numbers{3, 3, 4, 5, 3, 3, 4, 5}));
  EXPECT_EQ(gathered({1, 0}, {0, 0, 0, 1, 2, 2}), (Numbers{3, 3, 3, 4, 5, 5, 0, 0, 0, 1, 2, 2}));
  EXPECT_THROW(gathered({0, 2}, {0, 1}), Error);
  // A diagonal is no grid, nor is one whose axes are swapped.
  EXPECT_EQ(run(gather_nd(data, int64s({2, 2}, {0, 0, 1, 1}), 0), feeds), (Numbers{0, 4}));
  EXPECT_EQ(run(gather_nd(data, int64s({2, 2, 2}, {0, 0, 1, 0, 0, 1, 1, 1}), 0), feeds),
            (Numbers{0, 3, 1, 4}));
}

TEST_F(Common, EvenIndicesAreASlice) {
  const Value data = input({symbol("n")});
  const std::vector feeds = {test::floats({5}, {0, 1, 2, 3, 4})};
  EXPECT_EQ(run(take(data, int64s({2}, {-1, -3}), 0), feeds), (Numbers{4, 2}));
  EXPECT_FALSE(has_node<Gather>());
  EXPECT_EQ(run(take(data, int64s({3}, {-1, 0, 1}), 0), feeds), (Numbers{4, 0, 1}));
}

TEST_F(Common, EinsumRefusesAnEquationThatDoesNotFit) {
  const Value x = input({2, 3});
  for (const char* equation : {"ijk->i", "ij,jk->ik", "ij->k", "ij->ii", "i$->i", "ii->i"}) {
    EXPECT_THROW(einsum(equation, {x}), Error) << equation;
  }
}

}  // namespace
}  // namespace cuboid::importer
