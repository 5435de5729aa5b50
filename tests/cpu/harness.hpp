#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cpu/backend.hpp"
#include "cpu/program.hpp"
#include "support/dice.hpp"
#include "support/graphs.hpp"
#include "support/tensors.hpp"

namespace cuboid::test {

// Binds and runs. Every tensor ends at a page that faults, and the inputs are read-only.
std::vector<Tensor> run_guarded(const Graph& graph, Executor& executor,
                                std::span<const Tensor> inputs);

struct Trial {
  std::vector<Tensor> inputs;  // random when empty
  std::vector<std::string> excluded_tactics;
  std::string forced_tactic;
  double tolerance = 1e-5;
  bool may_fall_back = false;
};

// Empty when the back end agrees with the reference; else the difference, the graph and its
// tactics.
std::string disagreement(const Graph& graph, const Trial& trial = {});

// Runs `work` with our kernels held to each instruction set that this processor has.
void for_each_instruction_set(const std::function<void()>& work);

}  // namespace cuboid::test
