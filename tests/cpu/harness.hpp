#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "cpu/backend.hpp"
#include "cpu/program.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {

// Binds and runs. Every tensor ends at a page that faults, and the inputs are read-only.
std::vector<Tensor> run_guarded(const Graph& graph, Executor& executor,
                                std::span<const Tensor> inputs);

struct Trial {
  std::vector<Tensor> inputs;  // random when empty
  std::vector<std::string> excluded_tactics;
  double tolerance = 1e-5;
  bool may_fall_back = false;
};

// Empty when the back end agrees with the reference; else the difference, the graph and its
// tactics.
std::string disagreement(const Graph& graph, const Trial& trial = {});

// Runs `work` with our kernels held to each instruction set that this processor has.
void for_each_instruction_set(const std::function<void()>& work);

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
