#include <gtest/gtest.h>

#include "cuda/rig.hpp"
#include "support/random_network.hpp"

namespace cuboid::test {
namespace {

TEST(RandomNetworks, AgreeWithTheReference) {
  for (const uint64_t seed : test_seeds(rig().is_emulated ? 4 : 20)) {
    SCOPED_TRACE(seed);
    const RandomNetwork network = random_network(seed);
    const bool is_half = seed % 4 != 0;
    expect_right(network.graph, {.precision = is_half ? Precision::kFp16 : Precision::kFp32,
                                 .symbols = network.symbols,
                                 .tolerance = is_half ? 1e-2 : 1e-4,
                                 .tactic_seed = seed});
  }
}

}  // namespace
}  // namespace cuboid::test
