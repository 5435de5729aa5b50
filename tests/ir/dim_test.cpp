#include "ir/dim.hpp"

#include <gmock/gmock.h>

#include <array>
#include <random>

#include "ir/window.hpp"
#include "support/tensors.hpp"

namespace cuboid {
namespace {

using test::error_of;
using testing::HasSubstr;

class DimTest : public testing::Test {
 protected:
  static std::string show(const Dim& dim) {
    return dim.to_text(std::array<std::string, 3>{"a", "b", "c"});
  }

  Dim a = Dim::symbol(0);
  Dim b = Dim::symbol(1);
  Dim c = Dim::symbol(2);
};

TEST_F(DimTest, PolynomialsHaveOneForm) {
  EXPECT_EQ(show((a + b) * (a - b)), "a*a-b*b");
  EXPECT_EQ(show((b * 2) + 3 + a - b), "a+b+3");
  EXPECT_TRUE((a - a + 4).is_constant());
  EXPECT_EQ(b.as_symbol(), 1);
  EXPECT_EQ((b + 1).as_symbol(), std::nullopt);
  EXPECT_EQ((b * 2).as_symbol(), std::nullopt);
  EXPECT_TRUE(((a * 8) + 4).is_multiple_of(4));
  EXPECT_FALSE(((a * 8) + 2).is_multiple_of(4));
  EXPECT_EQ(show(plainer(floor_div(a, 2) * 2, b)), "b");
  EXPECT_EQ(show(plainer(b, a)), show(plainer(a, b)));
}

TEST_F(DimTest, DivisionByConstantsSimplifies) {
  EXPECT_EQ(show(floor_div((a * 2) + 1, 2)), "a");
  EXPECT_EQ(show(floor_div(floor_div(a, 2), 3)), "floor(a/6)");
  EXPECT_EQ(show(ceil_div(ceil_div(a, 2), 2)), "floor((a+3)/4)");
  EXPECT_EQ(show(floor_div((a * 2) + 1, 4)), "floor(a/2)");
  EXPECT_EQ(show(floor_div(floor_mod(a, 4), 4)), "0");
  EXPECT_EQ(show(floor_div(Dim(-7), 2)), "-4");
  EXPECT_EQ(show(floor_mod(Dim(7), -2)), "-1");
}

TEST_F(DimTest, CommonFactorsCancel) {
  EXPECT_EQ(show(floor_div(a * b * 6, a * 2)), "3*b");
  EXPECT_EQ(show(floor_div((a + 1) * (b - 2) * c, (a + 1) * c)), "b-2");
  EXPECT_EQ(show(floor_div(a * b * 3, a * 2)), "floor((3*b)/2)");
  EXPECT_EQ(show(floor_div(a * b * 2, a * c * 4)), "floor(b/(2*c))");
}

TEST_F(DimTest, BoundsDecideMinimaAndMaxima) {
  EXPECT_EQ(show(min(a, INT64_MAX)), "a");
  EXPECT_EQ(show(max(a + INT64_MIN + 1, -1)), "-1");
  EXPECT_EQ(show(max(a, INT64_MIN)), "a");
  EXPECT_EQ(show(max(a - 1, 0)), "a-1");
  EXPECT_EQ(show(min(a, floor_div(a, 2))), "floor(a/2)");
  EXPECT_EQ(show(min(min(a, 7), 5)), "min(a,5)");
  EXPECT_EQ(show(min(a + 1, 6)), "min(a,5)+1");
  EXPECT_EQ(floor_mod(a, 8).lower_bound(), 0);
  EXPECT_EQ(floor_mod(a, 8).upper_bound(), 7);
  EXPECT_EQ((a * b).upper_bound(), std::nullopt);
}

TEST_F(DimTest, SamePaddingGivesTheRoundedUpQuotient) {
  for (int64_t size = 1; size <= 5; ++size) {
    for (int64_t stride = 1; stride <= 4; ++stride) {
      const Dim total = max(((ceil_div(a, stride) - 1) * stride) + size - a, 0);
      const Dim before = floor_div(total, 2);
      const WindowAxis axis{size, stride, 1, before, total - before};
      EXPECT_EQ(show(output_extent(axis, a)), show(ceil_div(a, stride))) << size << " " << stride;
    }
  }
}

TEST_F(DimTest, DeepNetworksKeepDimsSmall) {
  Dim resampled = a;
  Dim cropped = a;
  for (int layer = 0; layer < 200; ++layer) {
    resampled = output_extent({3, 2, 1, 1, 1}, resampled) * 2;
    cropped = max(max(cropped - 1, 0) - min(cropped, 1), 0);  // x[1:-1]
  }
  EXPECT_EQ(show(resampled), "2*floor((a+1)/2)");
  EXPECT_EQ(show(cropped), "max(a,400)-400");
}

TEST_F(DimTest, CeilModeDropsAWindowThatStartsPastTheInput) {
  EXPECT_EQ(output_extent({.size = 2, .stride = 2}, 5).value(), 2);
  EXPECT_EQ(output_extent({.size = 2, .stride = 2}, 5, true).value(), 3);
  EXPECT_EQ(output_extent({2, 2, 1, 1, 1}, 5, true).value(), 3);
  EXPECT_EQ(output_extent({.size = 1, .stride = 3}, 3, true).value(), 1);
  EXPECT_EQ(transposed_output_extent({3, 2, 1, 1, 0}, 4).value(), 8);
}

TEST_F(DimTest, BadArithmeticFails) {
  const std::array<int64_t, 2> symbols = {int64_t{1} << 40, 1};
  EXPECT_THAT(error_of([&] { (a * a).evaluate(symbols); }), HasSubstr("overflows"));
  EXPECT_THAT(error_of([&] { floor_div(a, b - 1).evaluate(symbols); }), HasSubstr("by zero"));
  EXPECT_THAT(error_of([&] { c.evaluate(symbols); }), HasSubstr("symbol 2"));
  EXPECT_THAT(error_of([&] { floor_div(Dim(INT64_MIN), -1); }), HasSubstr("overflows"));
  Dim power = a + b + c;
  const auto square_for_ever = [&] {
    for (int i = 0; i < 64; ++i) power = power * power;
  };
  EXPECT_THAT(error_of(square_for_ever), HasSubstr("--shape"));
}

TEST_F(DimTest, MalformedCodeFails) {
  const auto error = [](std::vector<int64_t> code) {
    return error_of([&] { Dim::decode(code, 1); });
  };
  EXPECT_THAT(error({}), HasSubstr("0 results"));
  EXPECT_THAT(error({0}), HasSubstr("cut short"));
  EXPECT_THAT(error({1, 1}), HasSubstr("symbol 1"));
  EXPECT_THAT(error({0, 1, 2}), HasSubstr("two arguments"));
  EXPECT_THAT(error({0, 1, 0, 1, 99}), HasSubstr("unknown operation"));
}

// A dim, and what plain arithmetic gives for it.
struct Sample {
  Dim dim;
  int64_t value;
};

int64_t floor_of(int64_t a, int64_t b) { return (a - (((a % b) + b) % b)) / b; }

Sample random_sample(std::mt19937& random, std::span<const int64_t> symbols, int depth) {
  if (depth == 0) {
    const int pick = static_cast<int>(random() % 16);
    return pick < 8 ? Sample{Dim::symbol(pick % 2), symbols[pick % 2]}
                    : Sample{pick - 10, pick - 10};
  }
  const Sample x = random_sample(random, symbols, depth - 1);
  const Sample y = random_sample(random, symbols, static_cast<int>(random() % depth));
  const int64_t k = 2 + static_cast<int64_t>(random() % 4);
  switch (random() % 8) {
    case 0:
      return {x.dim + y.dim, x.value + y.value};
    case 1:
      return {x.dim - y.dim, x.value - y.value};
    case 2:
      return {x.dim * y.dim, x.value * y.value};
    case 3:
      return {min(x.dim, y.dim), std::min(x.value, y.value)};
    case 4:
      return {max(x.dim, y.dim), std::max(x.value, y.value)};
    case 5:
      return {floor_div(x.dim, k), floor_of(x.value, k)};
    case 6:
      return {ceil_div(x.dim, k), -floor_of(-x.value, k)};
    default:
      return y.value == 0 ? x : Sample{floor_div(x.dim, y.dim), floor_of(x.value, y.value)};
  }
}

TEST_F(DimTest, SimplifyingKeepsTheValueAndBoundsHold) {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    std::mt19937 random(seed);
    const std::array<int64_t, 2> symbols = {1 + (seed % 13), 1 + (seed % 5)};
    const auto [dim, value] = random_sample(random, symbols, 5);
    ASSERT_EQ(dim.evaluate(symbols), value) << seed << ": " << show(dim);
    ASSERT_LE(dim.lower_bound().value_or(value), value) << seed << ": " << show(dim);
    ASSERT_GE(dim.upper_bound().value_or(value), value) << seed << ": " << show(dim);
    ASSERT_EQ(Dim::decode(dim.encode(), 2).evaluate(symbols), value) << seed << ": " << show(dim);
  }
}

}  // namespace
}  // namespace cuboid
