#include "runtime/guessed_size.hpp"

#include <gtest/gtest.h>

#include "runtime/ports.hpp"
#include "support/graphs.hpp"

namespace cuboid::test {
namespace {

using Symbols = std::vector<int64_t>;

// Each voxel attends to every other.
GraphBuilder attention_over_a_volume() {
  GraphBuilder g;
  const Shape shape = {g.symbol("n"), g.symbol("d"), g.symbol("h"), g.symbol("w"), 8};
  const ValueId tokens = g.reshape(g.input(shape), {shape[0], shape[1] * shape[2] * shape[3], 8});
  g.output(g.add(Softmax{2}, {g.add(MatMul{}, {tokens, g.transpose(tokens, {0, 2, 1})})}));
  return g;
}

GraphBuilder convolution(int64_t channels) {
  GraphBuilder g;
  const ValueId x = g.input({1, g.symbol("d"), g.symbol("h"), g.symbol("w"), channels});
  g.output(g.conv(x, channels, window_of({3, 3, 3}, 1, 1)));
  return g;
}

TEST(GuessedSize, StaysTypicalWhereThatIsCheap) {
  EXPECT_EQ(guess_symbols(convolution(32)), (Symbols{64, 64, 64}));
}

TEST(GuessedSize, ShrinksUntilARunIsBrief) {
  EXPECT_EQ(guess_symbols(convolution(256)), (Symbols{32, 32, 32}));
}

TEST(GuessedSize, ShrinksUntilItFitsTheMemory) {
  EXPECT_EQ(guess_symbols(attention_over_a_volume()), (Symbols{1, 16, 16, 16}));
  EXPECT_EQ(guess_symbols(attention_over_a_volume(), {}, 32 << 20), (Symbols{1, 8, 8, 8}));
  EXPECT_EQ(guess_symbols(attention_over_a_volume(), {}, 0), (Symbols{1, 1, 1, 1}));
}

TEST(GuessedSize, KeepsWhatIsNamed) {
  EXPECT_EQ(guess_symbols(attention_over_a_volume(), Symbols{0, 100, 0, 0}),
            (Symbols{1, 100, 8, 8}));
  EXPECT_EQ(guess_symbols(attention_over_a_volume(), Symbols{2, 99, 99, 99}),
            (Symbols{2, 99, 99, 99}));
}

TEST(GuessedSize, AppliesToAnInputWhoseNeighbourHasAShape) {
  GraphBuilder g = attention_over_a_volume();
  g.output(g.input({g.symbol("words")}));
  const Symbols named = symbols_for(g.signature(), {{"x1", {77}}});
  EXPECT_EQ(guess_symbols(g, named), (Symbols{1, 16, 16, 16, 77}));
}

TEST(GuessedSize, KeepsToWhatTheModelAccepts) {
  GraphBuilder g = attention_over_a_volume();
  g.require({Dim::symbol(1), Requirement::Relation::kAtLeast, 32});
  g.require({floor_mod(Dim::symbol(2), 16), Requirement::Relation::kEqual, 0});
  EXPECT_EQ(guess_symbols(g, {}, 0), (Symbols{1, 32, 16, 1}));
}

}  // namespace
}  // namespace cuboid::test
