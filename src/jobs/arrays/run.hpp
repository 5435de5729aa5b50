#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "builder/options.hpp"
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

// Reads the files, and opens a model or an engine for the shapes of their arrays.
FedEngine open_with_inputs(const std::string& source, const std::vector<InputFile>& files,
                           BuildOptions options);

// Runs once, and writes the outputs as .npz, or as .npy if `output_path` ends so.
Json run_files(const std::string& source, const std::vector<InputFile>& files,
               const std::string& output_path, const BuildOptions& options);

}  // namespace cuboid
