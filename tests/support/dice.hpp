#pragma once

#include <cstdint>
#include <random>

#include "base/tensor.hpp"

namespace cuboid::test {

// The same choices on every platform.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
  }
  int64_t one_of(const Extents& choices) { return choices[between(0, std::ssize(choices) - 1)]; }
  bool coin() { return between(0, 1) == 1; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace cuboid::test
