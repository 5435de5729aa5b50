#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "reference/evaluate.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using Integers = std::vector<int64_t>;

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

Tensor reals(const std::vector<double>& values, DType type = DType::kF32) {
  return Tensor::of_reals(type, {std::ssize(values)}, values);
}

Tensor integers(DType type, const Integers& values) {
  return Tensor::of_integers(type, {std::ssize(values)}, values);
}

Tensor mapped(ScalarOp op, const std::vector<Tensor>& operands) {
  GraphBuilder graph;
  std::vector<ValueId> values;
  for (const Tensor& operand : operands) values.push_back(graph.add_constant(operand));
  graph.output(graph.map(op, values));
  return reference::evaluate(graph, {})[0];
}

Tensor cast(const Tensor& x, DType type) {
  GraphBuilder graph;
  graph.output(graph.cast(graph.add_constant(x), type));
  return reference::evaluate(graph, {})[0];
}

Integers integers_of(const Tensor& tensor) {
  Integers values;
  for (int64_t i = 0; i < tensor.count(); ++i) values.push_back(tensor.integer(i));
  return values;
}

Integers on_integers(ScalarOp op, DType type, const Integers& a, const Integers& b = {}) {
  std::vector<Tensor> operands = {integers(type, a)};
  if (!b.empty()) operands.push_back(integers(type, b));
  return integers_of(mapped(op, operands));
}

TEST(ReferenceMap, FunctionsOfOneFloat) {
  struct Case {
    ScalarOp op;
    double x;
    double y;
  };
  const std::vector<Case> cases = {{kNeg, 2, -2},
                                   {kAbs, -2, 2},
                                   {kSign, -3, -1},
                                   {kSign, 0, 0},
                                   {kFloor, -1.5, -2},
                                   {kCeil, -1.5, -1},
                                   {kRound, 2.5, 2},
                                   {kRound, -3.5, -4},
                                   {kSqrt, 9, 3},
                                   {kExp, 1, 2.7182818},
                                   {kExpm1, 1e-10, 1e-10},
                                   {kLog, 10, 2.3025851},
                                   {kLog1p, 1e-10, 1e-10},
                                   {kSin, 1, 0.84147098},
                                   {kCos, 1, 0.54030231},
                                   {kTan, 1, 1.5574077},
                                   {kAsin, 0.5, 0.52359878},
                                   {kAcos, 0.5, 1.0471976},
                                   {kAtan, 1, 0.78539816},
                                   {kSinh, 1, 1.1752012},
                                   {kCosh, 1, 1.5430806},
                                   {kTanh, 1, 0.76159416},
                                   {kAsinh, 1, 0.88137359},
                                   {kAcosh, 2, 1.3169579},
                                   {kAtanh, 0.5, 0.54930614},
                                   {kErf, 1, 0.84270079},
                                   {kSigmoid, 1, 0.73105858},
                                   {kSigmoid, -1000, 0},
                                   {kSoftplus, 0, 0.69314718},
                                   {kSoftplus, 1000, 1000}};
  for (const Case& c : cases) {
    EXPECT_EQ(difference(mapped(c.op, {reals({c.x})}), reals({c.y}), 1e-6), "") << name_of(c.op);
  }
}

TEST(ReferenceMap, NanWinsMinAndMaxAndFailsComparisons) {
  const Tensor a = reals({NAN, 1, 2});
  const Tensor b = reals({1, NAN, 2});
  EXPECT_EQ(difference(mapped(kMax, {a, b}), reals({NAN, NAN, 2})), "");
  EXPECT_EQ(difference(mapped(kMin, {a, b}), reals({NAN, NAN, 2})), "");
  EXPECT_EQ(integers_of(mapped(kLessEqual, {a, b})), (Integers{0, 0, 1}));
  EXPECT_EQ(integers_of(mapped(kEqual, {a, a})), (Integers{0, 1, 1}));
  EXPECT_EQ(integers_of(mapped(kIsNan, {a})), (Integers{1, 0, 0}));
}

TEST(ReferenceMap, RemaindersTakeTheirSigns) {
  const Tensor a = reals({7, -7, 7});
  const Tensor b = reals({3, 3, -3});
  EXPECT_EQ(difference(mapped(kMod, {a, b}), reals({1, 2, -2})), "");
  EXPECT_EQ(difference(mapped(kRemainder, {a, b}), reals({1, -1, 1})), "");
  EXPECT_EQ(on_integers(kMod, DType::kI64, {-7, 7, 5, kLowest}, {3, -3, 0, -1}),
            (Integers{2, -2, 0, 0}));
  EXPECT_EQ(on_integers(kRemainder, DType::kI32, {-7, 7}, {3, -3}), (Integers{-1, 1}));
}

TEST(ReferenceMap, IntegersAreExactAndWrap) {
  EXPECT_EQ(on_integers(kAdd, DType::kI64, {kHighest - 1, kHighest}, {1, 1}),
            (Integers{kHighest, kLowest}));
  EXPECT_EQ(on_integers(kMul, DType::kI8, {100}, {2}), (Integers{-56}));
  EXPECT_EQ(on_integers(kSub, DType::kU16, {1}, {2}), (Integers{65535}));
  EXPECT_EQ(on_integers(kDiv, DType::kI64, {-7, 1, kLowest}, {2, 0, -1}),
            (Integers{-3, 0, kLowest}));
  EXPECT_EQ(on_integers(kPow, DType::kI64, {3, 2, -1, 0}, {39, -1, -3, 0}),
            (Integers{4052555153018976267, 0, -1, 1}));
  EXPECT_EQ(on_integers(kAbs, DType::kI8, {-128, -5}), (Integers{-128, 5}));
  EXPECT_EQ(on_integers(kLess, DType::kU64, {-1, 1}, {1, -1}), (Integers{0, 1}));
}

TEST(ReferenceMap, BitsAndLogic) {
  EXPECT_EQ(on_integers(kNot, DType::kU8, {1}), (Integers{254}));
  EXPECT_EQ(on_integers(kNot, DType::kBool, {1, 0}), (Integers{0, 1}));
  EXPECT_EQ(on_integers(kAnd, DType::kI32, {12}, {10}), (Integers{8}));
  EXPECT_EQ(on_integers(kOr, DType::kI32, {12}, {10}), (Integers{14}));
  EXPECT_EQ(on_integers(kXor, DType::kI32, {12}, {10}), (Integers{6}));
  EXPECT_EQ(on_integers(kShiftLeft, DType::kU8, {3, 3, 3}, {7, 8, 200}), (Integers{128, 0, 0}));
  EXPECT_EQ(on_integers(kShiftRight, DType::kI32, {-8, -8, 8}, {1, 32, -1}), (Integers{-4, -1, 0}));
  EXPECT_EQ(values_of(mapped(kSelect, {integers(DType::kBool, {1, 0}), reals({1, 2}), reals({9})})),
            (std::vector<double>{1, 9}));
}

TEST(ReferenceMap, CastsTruncateSaturateAndRoundOnce) {
  const Tensor x = reals({-1.9, 300, NAN, -1e30});
  EXPECT_EQ(integers_of(cast(x, DType::kI8)), (Integers{-1, 127, 0, -128}));
  EXPECT_EQ(integers_of(cast(x, DType::kU8)), (Integers{0, 255, 0, 0}));
  EXPECT_EQ(integers_of(cast(x, DType::kI64)), (Integers{-1, 300, 0, kLowest}));
  EXPECT_EQ(integers_of(cast(x, DType::kBool)), (Integers{1, 1, 1, 1}));
  EXPECT_EQ(integers_of(cast(integers(DType::kI32, {300}), DType::kU8)), (Integers{44}));
  // Just above a tie between two float16 values, by less than a float32 can tell.
  EXPECT_EQ(cast(reals({2049 + 1e-9}, DType::kF64), DType::kF16).real(0), 2050);
  EXPECT_EQ(mapped(kAdd, {reals({2048}, DType::kF16), reals({1}, DType::kF16)}).real(0), 2048);
}

TEST(ReferenceMap, BroadcastsAcrossBlocks) {
  const Tensor a = random_tensor(DType::kI32, {7, 1, 100}, 1, -99, 99);
  const Tensor b = random_tensor(DType::kI32, {7, 3, 1}, 2, -99, 99);
  const Tensor sum = mapped(kAdd, {a, b});
  ASSERT_EQ(sum.extents(), (Extents{7, 3, 100}));
  for (int64_t i = 0; i < sum.count(); ++i) {
    ASSERT_EQ(sum.integer(i), a.integer((i / 300 * 100) + (i % 100)) + b.integer(i / 100)) << i;
  }
}

}  // namespace
}  // namespace cuboid::test
