#include <gmock/gmock.h>

#include "passes/optimised.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using testing::HasSubstr;
using testing::Not;

class SpelledNorm : public testing::Test {
 protected:
  ValueId number(double value) { return g.scalar(value, g.type(x).rank()); }
  ValueId op(ScalarOp kind, ValueId a, ValueId b) { return g.map(kind, {a, b}); }
  ValueId square(ValueId a) { return op(kMul, a, a); }
  ValueId mean(ValueId a) { return g.add(Reduce{Reduce::Kind::kMean, axes}, {a}); }
  ValueId centred() { return op(kSub, x, mean(x)); }
  ValueId variance() { return mean(square(centred())); }
  ValueId deviation(ValueId variance) { return g.map(kSqrt, {op(kAdd, variance, number(0.25))}); }
  ValueId scale(ValueId variance) { return op(kDiv, number(1), deviation(variance)); }

  // As tf.nn.batch_normalization writes it.
  ValueId scaled_and_shifted(const Extents& extents) {
    const ValueId factor = op(kMul, scale(variance()), g.random(extents, 0.5, 2));
    return op(kAdd, op(kMul, x, factor), op(kSub, g.random(extents), op(kMul, mean(x), factor)));
  }
  std::string result_of(ValueId y) {
    GraphBuilder whole = g;
    whole.output(y);
    return optimised(whole, {2});
  }

  GraphBuilder g;
  Dim n = g.symbol("n");
  ValueId x = g.input({n, 3, 5, 6});
  std::vector<int> axes = {1, 2};
};

constexpr const char* kPlain =
    "NormCoefficients{axes=[1,2] epsilon=0.25}\nMap{add(mul($0, $1), $2)}";

TEST_F(SpelledNorm, IsFoundInEachSpelling) {
  EXPECT_EQ(result_of(op(kDiv, centred(), deviation(variance()))), kPlain);
  const ValueId by_powers = op(kAdd, mean(op(kPow, centred(), number(2))), number(0.25));
  EXPECT_EQ(result_of(op(kMul, op(kPow, by_powers, number(-0.5)), centred())), kPlain);
  const ValueId in_one_pass = op(kSub, mean(square(x)), square(mean(x)));
  EXPECT_EQ(result_of(op(kMul, centred(), scale(g.relu(in_one_pass)))), kPlain);
  const ValueId corrected = op(kSub, variance(), square(mean(centred())));
  EXPECT_EQ(result_of(op(kMul, centred(), scale(corrected))), kPlain);
}

TEST_F(SpelledNorm, TakesGammaAndBeta) {
  EXPECT_EQ(result_of(scaled_and_shifted({1, 1, 1, 6})),
            "NormCoefficients{axes=[1,2] channel_axis=3 epsilon=0.25}\nMap{add(mul($0, $1), $2)}");
  axes = {3};
  EXPECT_THAT(result_of(scaled_and_shifted({1, 1, 1, 6})), Not(HasSubstr("Reduce")));
}

TEST_F(SpelledNorm, TakesAComputedGammaAndBeta) {
  const ValueId gamma = op(kAdd, g.input({n, 1, 1, 6}), number(1));
  const ValueId beta = g.input({n, 1, 1, 6});
  const auto adaptive = [&](ValueId of_x, ValueId of_mean, ValueId variance) {
    const auto scaled = [&](ValueId a, ValueId by) {
      return op(kMul, a, op(kMul, scale(variance), by));
    };
    return result_of(op(kAdd, scaled(x, of_x), op(kSub, beta, scaled(mean(x), of_mean))));
  };
  EXPECT_THAT(adaptive(gamma, gamma, variance()), Not(HasSubstr("Reduce")));
  EXPECT_THAT(adaptive(gamma, beta, variance()), Not(HasSubstr("NormCoefficients")));
  EXPECT_THAT(adaptive(gamma, gamma, mean(square(op(kMul, centred(), gamma)))),
              Not(HasSubstr("NormCoefficients")));
}

TEST_F(SpelledNorm, MayHaveAnUnbiasedVariance) {
  EXPECT_THAT(result_of(op(kDiv, centred(), deviation(op(kMul, variance(), number(15.0 / 14))))),
              HasSubstr("NormCoefficients"));
}

TEST_F(SpelledNorm, MayDivideSumsByTheirCount) {
  const auto normed_with = [&](const Dim& count) {
    const ValueId dim = g.add(DimValues{{}, {count}}, {});
    const ValueId divisor = g.reshape(g.cast(dim, DType::kF32), {1, 1, 1, 1});
    const auto average = [&](ValueId a) {
      const ValueId quotient = op(kDiv, g.add(Reduce{Reduce::Kind::kSum, axes}, {a}), divisor);
      return g.map(kSelect, {op(kEqual, divisor, number(0)), number(0), quotient});
    };
    const ValueId difference = op(kSub, x, average(x));
    return result_of(op(kMul, difference, scale(average(square(difference)))));
  };
  EXPECT_EQ(normed_with(15), kPlain);
  EXPECT_THAT(normed_with(14), Not(HasSubstr("NormCoefficients")));
  axes = {0, 1};
  EXPECT_THAT(normed_with(n * 3), Not(HasSubstr("Reduce")));
  EXPECT_THAT(normed_with(n * 5), Not(HasSubstr("NormCoefficients")));
}

TEST_F(SpelledNorm, OverGroupsLosesItsReshapes) {
  const Shape whole = g.shape(x);
  x = g.reshape(x, {n, 3, 5, 2, 3});
  axes = {1, 2, 4};
  const std::string expected =
      "NormCoefficients{axes=[1,2] channel_axis=3 group_size=3 epsilon=0.25}\n"
      "Map{add(mul($0, $1), $2)}";
  EXPECT_EQ(result_of(g.reshape(scaled_and_shifted({1, 1, 1, 2, 3}), whole)), expected);
  const ValueId plain = op(kMul, centred(), scale(variance()));
  EXPECT_EQ(result_of(g.reshape(op(kAdd, plain, g.random({1, 1, 1, 2, 3})), whole)), expected);
}

TEST_F(SpelledNorm, IsNotWhatOnlyLooksLikeOne) {
  const auto expect_kept = [&](ValueId y) {
    EXPECT_THAT(result_of(y), Not(HasSubstr("NormCoefficients")));
  };
  expect_kept(op(kMul, x, scale(variance())));
  expect_kept(op(kMul, centred(), deviation(variance())));
  expect_kept(op(kMul, centred(), scale(mean(square(x)))));
  expect_kept(op(kDiv, centred(), op(kAdd, g.map(kSqrt, {variance()}), number(0.25))));
  expect_kept(op(kMul, op(kSub, x, op(kMul, mean(x), number(2))), scale(variance())));
  expect_kept(op(kMul, centred(), scale(op(kMax, variance(), number(0.3)))));
  expect_kept(op(kMul, centred(), scale(mean(per_channel(g, kMul, square(centred()), 1)))));
  const ValueId over_both = centred();
  axes = {1};
  expect_kept(op(kMul, over_both, scale(mean(square(over_both)))));
}

}  // namespace
}  // namespace cuboid::test
