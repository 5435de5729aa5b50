#include "support/attention.hpp"

#include <gmock/gmock.h>

#include "passes/numerics.hpp"
#include "passes/optimised.hpp"

namespace cuboid::test {
namespace {

using enum ScalarOp;
using testing::HasSubstr;
using testing::Not;

class FindAttention : public testing::Test {
 protected:
  std::string result(const std::vector<ValueId>& outputs) const {
    GraphBuilder copy = g;
    for (const ValueId output : outputs) copy.output(output);
    return optimised(copy, Extents(g.signature().symbols.size(), 3));
  }
  ValueId with(const Change& of_scores, const Change& of_weights = {}) {
    return attend(g, q, k, v, of_scores, of_weights);
  }
  ValueId add_to(ValueId scores, const Shape& shape) {
    return g.map(kAdd, {scores, g.input(shape)});
  }

  GraphBuilder g;
  ValueId q = g.input({2, 4, 7, 8});
  ValueId k = g.input({2, 4, 7, 8});
  ValueId v = g.input({2, 4, 7, 5});
};

TEST_F(FindAttention, TakesInScalesWhereverTheyAre) {
  const std::string scaled = "Attention{score=mul($0, 0.25)}";
  EXPECT_EQ(result({with({})}), "Attention{score=$0}");
  EXPECT_EQ(result({with([&](ValueId s) { return with_number(g, kDiv, s, 4); })}), scaled);
  // As PyTorch's exporter spells the keys' transpose, and the scale.
  const ValueId keys = g.reshape(g.transpose(g.reshape(k, {8, 7, 8}), {0, 2, 1}), {2, 4, 8, 7});
  const ValueId scores =
      g.add(MatMul{}, {with_number(g, kMul, q, 0.5), with_number(g, kMul, keys, 0.5)});
  EXPECT_EQ(result({g.add(MatMul{}, {g.add(Softmax{3}, {scores}), v})}), scaled);
}

TEST_F(FindAttention, TakesInAnyFunctionOfTheScores) {
  EXPECT_EQ(result({with([&](ValueId s) { return add_to(g.map(kTanh, {s}), {2, 1, 1, 7}); })}),
            "Attention{score=add(tanh($0), $1)}");
  EXPECT_EQ(result({with([&](ValueId s) {
              return g.map(kSub, {s, g.add(Reduce{Reduce::Kind::kMax, {3}}, {s})});
            })}),
            "Attention{score=$0}");
}

TEST_F(FindAttention, DropsAMaskThatHidesNothing) {
  const auto masked = [&](const Extents& hidden) {
    Tensor is_seen(DType::kBool, {1, 1, 1, 7});
    for (int64_t key = 0; key < 7; ++key)
      is_seen.set_integer(key, std::ranges::count(hidden, key) == 0 ? 1 : 0);
    const ValueId mask = g.add_constant(is_seen);
    const ValueId bias = g.map(kSelect, {mask, g.scalar(0, 4), g.scalar(-HUGE_VAL, 4)});
    return result({with([&](ValueId s) { return g.map(kAdd, {s, bias}); })}) + "\n" +
           result({with([&](ValueId s) { return g.map(kSelect, {mask, s, g.scalar(-1e4, 4)}); })});
  };
  EXPECT_EQ(masked({}), "Attention{score=$0}\nAttention{score=$0}");
  EXPECT_EQ(masked({6}), "Attention{score=add($0, $1)}\nAttention{score=select($1, $0, -10000)}");
}

TEST_F(FindAttention, ComputesAMaskFromItsVectors) {
  const ValueId regions = g.cast(g.input({2, 7}, DType::kI32), DType::kF32);
  EXPECT_THAT(
      result({with([&](ValueId s) { return shifted_window_scores(g, s, regions); })}),
      HasSubstr("score=t0 = add($0, $1); select(equal(sub($2, $3), 0), t0, add(t0, -100))"));
}

TEST(FindAttentionAlone, ComputesALargeCausalMaskInFloats) {
  const auto score_with = [](int64_t first_position) {
    constexpr int64_t kTokens = 1100;
    GraphBuilder g;
    const ValueId x = g.input({kTokens, 1});
    const ValueId at =
        with_number(g, kAdd, g.add(Iota{kTokens}, {}), static_cast<double>(first_position));
    const ValueId mask =
        g.map(kLessEqual, {g.reshape(at, {1, kTokens}), g.reshape(at, {kTokens, 1})});
    g.output(attend(g, x, x, x,
                    [&](ValueId s) { return g.map(kSelect, {mask, s, g.scalar(-HUGE_VAL, 2)}); }));
    return optimised(g);
  };
  EXPECT_EQ(score_with(0), "Attention{score=select(less_equal($1, $2), $0, -inf)}");
  // Floats could not tell these positions apart.
  EXPECT_THAT(score_with(1 << 30), HasSubstr("Attention{score=select($1, $0, -inf)}"));
}

TEST_F(FindAttention, FollowsRegroupedAndOpenBatches) {
  const Dim batch = g.symbol("batch") * 2;
  const ValueId x = g.reshape(g.input({floor_div(batch, 2), 2, 3, 7, 4}), {batch, 3, 7, 4});
  const ValueId regions = g.input({2, 7});
  EXPECT_THAT(
      result({attend(g, x, x, x, [&](ValueId s) { return shifted_window_scores(g, s, regions); })}),
      HasSubstr("Attention"));
  // No split of the batch is both 2 x 3 and 3 x 2.
  const ValueId y = g.input({2, 3, 7, 4});
  EXPECT_THAT(result({attend(g, y, y, y,
                             [&](ValueId s) {
                               return g.reshape(add_to(g.reshape(s, {3, 2, 7, 7}), {3, 1, 7, 7}),
                                                {2, 3, 7, 7});
                             })}),
              Not(HasSubstr("Attention")));
}

TEST_F(FindAttention, GroupedHeadsShareTheirKeys) {
  const auto repeated = [&] {
    return g.reshape(g.add(Expand{{2, 2, 2, 7, 8}}, {g.input({2, 2, 1, 7, 8})}), {2, 4, 7, 8});
  };
  const ValueId keys = repeated();
  EXPECT_EQ(result({attend(g, q, keys, repeated())}),
            "Reshape{[2,2,2,7,8]}\nAttention{score=$0}\nReshape{[2,4,7,8]}");
}

TEST_F(FindAttention, TakesInWhatIsDoneToTheWeights) {
  const ValueId mask = g.random({2, 1, 7, 7}, 0, 1.2, DType::kBool);
  EXPECT_EQ(result({masked_attention(g, q, k, v, mask)}),
            "Attention{score=select($1, $0, -inf) zeroes_nan}");
  EXPECT_THAT(result({twice_masked_attention(g, q, k, v, mask)}), HasSubstr("has_factor}"));
  EXPECT_EQ(result({with({}, [&](ValueId w) { return g.map(kMul, {w, g.input({1, 4, 1, 1})}); })}),
            "Attention{score=$0}\nMap{mul($0, $1)}");
  EXPECT_THAT(result({with({}, [&](ValueId w) { return g.map(kMul, {w, w}); })}),
              Not(HasSubstr("Attention")));
  EXPECT_THAT(result({with({}, [&](ValueId w) { return g.map(kSqrt, {w}); })}),
              Not(HasSubstr("Attention")));
}

TEST_F(FindAttention, LeavesWhatIsNotAttention) {
  const auto unfound = Not(HasSubstr("Attention"));
  const ValueId scores = g.add(MatMul{}, {q, with_last_two_swapped(g, k)});
  const auto weighed = [&](ValueId weights) { return g.add(MatMul{}, {weights, v}); };
  const ValueId weights = g.add(Softmax{3}, {scores});
  EXPECT_THAT(result({weighed(weights), weights}), unfound);
  EXPECT_THAT(result({weighed(weights), scores}), unfound);
  EXPECT_THAT(result({weighed(g.add(Softmax{2}, {scores}))}), unfound);
  EXPECT_THAT(result({weighed(g.add(Softmax{3, true}, {scores}))}), unfound);
  EXPECT_THAT(result({weighed(g.add(Softmax{3}, {with_last_two_swapped(g, scores)}))}), unfound);
  EXPECT_THAT(result({weighed(g.add(Softmax{3}, {g.input({2, 4, 7, 7})}))}), unfound);
  EXPECT_THAT(result({g.add(MatMul{}, {weights, v}, {{}, Precision::kFp32})}), unfound);
  EXPECT_THAT(result({with([&](ValueId s) {
                return g.map(kSub, {s, g.add(Reduce{Reduce::Kind::kMax, {2}}, {s})});
              })}),
              unfound);
  for (const ValueId x : {g.input({3, 1025}), g.input({3, g.symbol("size")}),
                          g.input({3, 4}, DType::kF64), g.input({0, 4})})
    EXPECT_THAT(result({attend(g, x, x, x)}), unfound);
}

// MViT's: scores[1:, 1:] += a term for each axis of a grid of 2 x 3 keys.
TEST_F(FindAttention, TermsMadeFromTheQueriesBecomeFeatures) {
  const ValueId tokens = part_of(g, q, 2, 1, 6);
  const ValueId by_row = g.reshape(linear(g, tokens, 2, false), {2, 4, 6, 2, 1});
  const auto assigned = [&](ValueId by_column) {
    return with([&](ValueId s) {
      const ValueId terms = g.reshape(g.map(kAdd, {by_row, by_column}), {2, 4, 6, 6});
      const ValueId rows = part_of(g, s, 2, 1, 6);
      const ValueId sums = g.map(kAdd, {part_of(g, rows, 3, 1, 6), terms});
      const auto with_sums = [&](ValueId into) {
        const ValueId rest = part_of(g, part_of(g, into, 2, 1, 6), 3, 0, 1);
        return g.add(Concat{2}, {part_of(g, into, 2, 0, 1), g.add(Concat{3}, {rest, sums})});
      };
      return with_sums(with_sums(s));
    });
  };
  const std::string found =
      result({assigned(g.reshape(linear(g, tokens, 3, false), {2, 4, 6, 1, 3}))});
  EXPECT_THAT(found, HasSubstr("Attention{score=$0}"));
  EXPECT_THAT(found, Not(HasSubstr("MatMul")));
  // What is no product may be -inf.
  EXPECT_THAT(result({assigned(g.input({2, 4, 6, 1, 3}))}), Not(HasSubstr("Attention")));
}

TEST_F(FindAttention, PartsOutOfOrderAreNotTheScores) {
  EXPECT_THAT(result({with([&](ValueId s) {
                const ValueId term = g.reshape(linear(g, q, 2, false), {2, 4, 7, 2, 1});
                const ValueId grid = g.reshape(part_of(g, s, 3, 1, 6), {2, 4, 7, 2, 3});
                const ValueId sums = g.reshape(g.map(kAdd, {grid, term}), {2, 4, 7, 6});
                return g.add(Concat{3}, {sums, part_of(g, s, 3, 0, 1)});
              })}),
              Not(HasSubstr("Attention")));
}

TEST_F(FindAttention, KeepsItsTermsInFloat32) {
  const ValueId mask = g.map(kMul, {g.input({2, 1, 1, 7}), g.scalar(-1e9, 4)});
  g.output(with([&](ValueId s) { return g.map(kAdd, {s, mask}); }));
  const Graph graph = passes::assign_numerics(passes::optimise(g), Precision::kFp16);
  EXPECT_EQ(graph.stored_type(graph.nodes().back().inputs.at(3)), DType::kF32);
}

int count_of(const std::string& names, const std::string& name) {
  int count = 0;
  for (size_t at = names.find(name); at != std::string::npos; at = names.find(name, at + 1))
    ++count;
  return count;
}

TEST(BiasTables, AreLookedUpOnceUnlessTheResultIsHuge) {
  for (const int64_t heads : {24, 240}) {
    GraphBuilder g;
    g.output(
        g.add(Gather{0}, {g.random({9, heads}), g.add_constant(Tensor(DType::kI32, {50000, 1}))}));
    EXPECT_EQ(to_text(passes::optimise(g)).find("Gather") == std::string::npos, heads == 24);
  }
}

TEST(JoinProjections, OnlyOfTheSameRows) {
  const auto layers = [](const std::function<ValueId(GraphBuilder&, ValueId)>& build) {
    GraphBuilder g;
    g.output(build(g, g.input({2, 5, 8})));
    return count_of(optimised_ops(g), "Conv");
  };
  EXPECT_EQ(layers([](GraphBuilder& g, ValueId x) { return self_attention(g, x, 2); }), 2);
  EXPECT_EQ(layers([](GraphBuilder& g, ValueId x) {
              return attend(g, linear(g, g.input({2, 3, 8}), 4), linear(g, x, 4), linear(g, x, 6));
            }),
            2);
  EXPECT_EQ(layers([](GraphBuilder& g, ValueId x) {
              return attend(g, linear(g, x, 4), g.relu(linear(g, x, 4)), linear(g, x, 6));
            }),
            3);
}

TEST(RowNorms, AreFoundInEachSpelling) {
  GraphBuilder g;
  const ValueId x = g.input({3, 4, 16});
  const auto result = [&](ValueId y) {
    GraphBuilder copy = g;
    copy.output(y);
    return optimised(copy);
  };
  const auto mean_square = [&](int axis, ValueId of) {
    return g.add(Reduce{Reduce::Kind::kMean, {axis}}, {with_number(g, kPow, of, 2)});
  };
  const ValueId padded = with_number(g, kAdd, mean_square(2, x), 0.5);
  const std::string rms = "RowNorm{epsilon=0.5 least_divisor=0}";
  EXPECT_EQ(result(g.map(kDiv, {x, g.map(kSqrt, {padded})})), rms);
  EXPECT_EQ(result(g.map(kMul, {with_number(g, kPow, padded, -0.5), x})), rms);
  EXPECT_EQ(result(g.map(kMul, {x, g.map(kDiv, {g.scalar(1, 3), g.map(kSqrt, {padded})})})), rms);
  EXPECT_EQ(result(g.relu(unit_rows(g, x, 2.25))),
            "RowNorm{epsilon=0 least_divisor=0.5625} then max(mul($0, 0.25), 0)");
  EXPECT_EQ(result(per_channel(g, kMul, g.add(Norm{.axes = {2}, .epsilon = 0.5}, {x}), 2)),
            "RowNorm{centred epsilon=0.5 least_divisor=0} then mul($0, $1)");

  const auto unfound = Not(HasSubstr("RowNorm"));
  const auto over_root = [&](ValueId y) { return result(g.map(kDiv, {x, g.map(kSqrt, {y})})); };
  EXPECT_THAT(result(g.map(kDiv, {x, padded})), unfound);
  EXPECT_THAT(over_root(mean_square(1, x)), unfound);
  EXPECT_THAT(over_root(mean_square(2, g.relu(x))), unfound);
  EXPECT_THAT(over_root(with_number(g, kAdd, mean_square(2, x), -0.01)), unfound);
  EXPECT_THAT(result(g.map(kDiv, {x, with_number(g, kAdd, g.map(kSqrt, {padded}), 1)})), unfound);
  EXPECT_THAT(result(g.add(Norm{.axes = {1}}, {g.input({2, 4097})})), unfound);
}

TEST(MovedRows, AShiftedWindowIsOneGatherEachWay) {
  const auto ops = [](int64_t channels, bool shares_windows) {
    GraphBuilder g;
    const ValueId x = g.input({1, 3, 5, channels});
    g.output(in_shifted_windows(g, x, [&](ValueId windows) {
      if (shares_windows) g.output(g.producer(windows).inputs[0]);
      return linear(g, windows, channels);
    }));
    return optimised_ops(g);
  };
  EXPECT_EQ(ops(16, false), "Reshape Concat Gather Reshape Conv+ Reshape Reshape Gather+ Reshape");
  EXPECT_EQ(count_of(ops(16, true), "Gather"), 2);
  EXPECT_EQ(count_of(ops(4, false), "Gather"), 0);
}

}  // namespace
}  // namespace cuboid::test
