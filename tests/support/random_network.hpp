#pragma once

#include <cstdint>
#include <vector>

#include "support/graphs.hpp"

namespace cuboid::test {

// A small convolutional network with odd sizes, any window attributes and maybe open extents.
struct RandomNetwork {
  GraphBuilder graph;
  std::vector<Extents> symbols;  // the sizes to run it at; one empty list if none is open
};

RandomNetwork random_network(uint64_t seed);

// The seeds that CUBOID_TEST_SEEDS=FIRST:END names, or else 0 up to `usual_count`.
std::vector<uint64_t> test_seeds(uint64_t usual_count);

}  // namespace cuboid::test
