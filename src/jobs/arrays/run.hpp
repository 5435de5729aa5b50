#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "builder/options.hpp"
#include "ir/graph.hpp"
#include "runtime/engine.hpp"

namespace cuboid {

// A .npy or .npz file of inputs.
struct InputFile {
  std::string name;  // the input that its one array is for; empty: the file's own names
  std::string path;
};

struct FedEngine {
  std::shared_ptr<const Engine> engine;
  std::vector<Tensor> inputs;  // in the signature's order and types
};

struct FedGraph {
  Graph graph;
  std::vector<Tensor> inputs;
};

// Seeded: normal floats, and integers of 0 or 1.
std::vector<Tensor> random_inputs(const Signature& signature, std::span<const int64_t> symbols);

// The graph, with the files' arrays, or with random inputs if there are no files.
FedGraph feed(Graph graph, const std::vector<InputFile>& files, const BuildOptions& options);
// The same, for a graph that is read for the shapes of those arrays.
FedGraph read_graph_for(const std::string& source, const std::vector<InputFile>& files,
                        BuildOptions options);

// Reads the files, and opens a model or an engine for the shapes of their arrays.
FedEngine open_with_inputs(const std::string& source, const std::vector<InputFile>& files,
                           BuildOptions options);

// Runs once, and writes the outputs as .npz, or as .npy if `output_path` ends so.
Json run_files(const std::string& source, const std::vector<InputFile>& files,
               const std::string& output_path, const BuildOptions& options);

}  // namespace cuboid
