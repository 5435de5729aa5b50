#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cpu/tuner.hpp"
#include "cpu/weight_cache.hpp"
#include "ir/graph.hpp"
#include "runtime/backend.hpp"

namespace cuboid::cpu {

struct ProgramOptions {
  int threads = 0;
  std::vector<std::string> excluded_tactics;  // by name, to force the ones behind them
  std::string forced_tactic;                  // for each convolution that it takes
  std::string cache_folder;                   // of the tuner; empty to choose tactics by rule
  bool allows_bf16 = false;
};

std::unique_ptr<Program> create_program(Graph graph, ProgramOptions options);

// What the executors of one program share, and the program owns.
struct Model {
  const Graph& graph;             // the program's, or a body inside it
  const ProgramOptions& options;  // with the threads counted
  WeightCache& weights;
  const Tuner& tuner;
};

std::unique_ptr<Executor> create_executor(const Model& model);

}  // namespace cuboid::cpu
