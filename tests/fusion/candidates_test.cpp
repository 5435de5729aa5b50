#include "fusion/candidates.hpp"

#include <gmock/gmock.h>

#include "support/graphs.hpp"

namespace cuboid::test {
namespace {

using testing::ElementsAre;

class FusionCandidates : public testing::Test {
 protected:
  ValueId conv(ValueId from, int64_t size = 1) { return g.conv(from, 4, window_of({size})); }
  const Node* node(ValueId value) const { return &g.producer(value); }

  GraphBuilder g;
  ValueId x = g.input({2, 6, 4});
};

TEST_F(FusionCandidates, OnlyWhatNothingElseReadsIsASource) {
  const ValueId own = g.relu(x);
  const ValueId shown = g.relu(x);
  const ValueId joined = g.add(Concat{2}, {own, shown});
  const ValueId after_concat = conv(joined);
  const ValueId alone = g.relu(x);
  const ValueId after_map = conv(alone);
  g.output(shown);
  const fusion::Candidates candidates(g);

  const fusion::Sources sources = candidates.sources(*node(after_concat));
  EXPECT_EQ(sources.concat, node(joined));
  EXPECT_EQ(sources.parts.at(0).prologue, node(own));
  EXPECT_EQ(sources.parts.at(1).prologue, nullptr);
  EXPECT_FALSE(candidates.is_prologue(*node(own)));
  EXPECT_EQ(candidates.sources(*node(after_map)).concat, nullptr);
  EXPECT_TRUE(candidates.is_prologue(*node(alone)));
}

TEST_F(FusionCandidates, StatisticsMayShareAResultAndAPoolMayNot) {
  const Pool halving{.window = window_of({2}, 2)};
  const ValueId shared = conv(x);
  const ValueId mean = g.add(Reduce{Reduce::Kind::kMean, {1}}, {shared});
  g.add(Reduce{Reduce::Kind::kMax, {1}}, {shared});
  g.add(halving, {shared});
  const ValueId own = conv(x);
  const ValueId pooled = g.add(halving, {own});
  const fusion::Candidates candidates(g);
  EXPECT_THAT(candidates.statistics(*node(shared)), ElementsAre(node(mean)));
  EXPECT_EQ(candidates.pool(*node(shared)), nullptr);
  EXPECT_EQ(candidates.pool(*node(own)), node(pooled));
}

TEST_F(FusionCandidates, SiblingsArePointwiseAndLater) {
  conv(x);
  const ValueId first = conv(x);
  conv(x, 3);
  const ValueId unsuited = conv(x);
  const ValueId second = conv(x);
  conv(x);
  const auto suits = [&](const Node& other) { return &other != node(unsuited); };
  EXPECT_THAT(fusion::Candidates(g).siblings(*node(first), 2, suits),
              ElementsAre(node(first), node(second)));
}

}  // namespace
}  // namespace cuboid::test
