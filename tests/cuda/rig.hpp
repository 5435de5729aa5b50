#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cuda/compile/jit/compiler.hpp"
#include "cuda/compile/tactics/tactic.hpp"
#include "cuda/exec/gpu.hpp"
#include "ir/graph.hpp"

namespace cuboid::test {

// The GPU if there is one, and else the emulator.
struct Rig {
  std::shared_ptr<cuda::Gpu> gpu;
  std::unique_ptr<cuda::Compiler> compiler;
  std::string cache_folder;
  bool is_emulated = false;
};
const Rig& rig();

std::vector<Tensor> run_program(const Program& program, const Signature& signature,
                                std::span<const Tensor> inputs);

struct Check {
  Precision precision = Precision::kFp32;
  // Each is run; tactics are chosen for the first.
  std::vector<std::vector<int64_t>> symbols = {{}};
  std::vector<std::string> families;  // parts of tactics' names, where a generation has them
  int capability = 0;                 // whose tactics; 0: the rig's
  std::vector<Tensor> inputs;         // random if empty
  double tolerance = 0;               // 0: by the precision
  int64_t multiprocessors = 6;        // few, so that persistent kernels loop even on small tensors
  const Graph* oracle = nullptr;      // a cheaper graph with the same result, for the reference
  std::optional<uint64_t> tactic_seed;  // if set, one plan of random tactics stands for all
  std::vector<int64_t> choose_for;  // if set, tactics are chosen for this size, which is not run
  std::function<void(cuda::Tactics&)> tamper;  // with each layer, before it is compiled
};

// Optimises and lowers `graph`, and holds it to the reference with each tactic forced in turn. The
// emulator, being slow, takes only the first and last of each family.
void expect_right(const Graph& graph, const Check& check = {});

}  // namespace cuboid::test
