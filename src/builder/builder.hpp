#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/json.hpp"
#include "builder/model.hpp"
#include "builder/options.hpp"
#include "builder/precisions.hpp"
#include "import/import.hpp"
#include "runtime/engine.hpp"

// Each `path` names a model or an engine file.
namespace cuboid {

// Null stands for the CPU.
std::shared_ptr<Device> choose_gpu(const BuildOptions& options);

// Makes it ready to run on the device that the options choose. An engine file with no plan
// for that device is lowered again from its stored graph.
std::shared_ptr<const Engine> open_engine(const std::string& path, const BuildOptions& options);
std::shared_ptr<const Engine> open_engine(Model& model, const BuildOptions& options);
// Likewise one network of several, which those two refuse.
std::shared_ptr<const Engine> open_network(Model& model, size_t network,
                                           const BuildOptions& options);
// Likewise a graph as an importer gives it.
std::shared_ptr<const Engine> open_graph(const Graph& graph, const BuildOptions& options);

EngineFile build_engine(Model& model, const BuildOptions& options);
// Writes an engine file, and reports what it holds.
Json build_engine(Model& model, const std::string& engine_path, const BuildOptions& options);

// As imported, or as an engine file stores it.
Graph read_graph(Model& model, const BuildOptions& options);
Graph read_graph(const std::string& path, const BuildOptions& options);
// Lowers a graph that is optimised already, for `gpu`, or for the CPU if that is null.
// It computes in FP32 unless the options name a precision.
std::shared_ptr<const Engine> open_optimised(const Graph& graph, const std::shared_ptr<Device>& gpu,
                                             const BuildOptions& options);

// What `graph`, read from `path`, computes in on `gpu`. With no GPU, an engine's first plan stands
// in for one.
Precisions precisions_for(const std::string& path, const Graph& graph, const Device* gpu,
                          const BuildOptions& options);

}  // namespace cuboid
