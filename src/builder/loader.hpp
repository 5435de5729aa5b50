#pragma once

#include <memory>
#include <string>
#include <variant>

#include "builder/options.hpp"
#include "runtime/engine.hpp"
#include "runtime/engine_file.hpp"

namespace cuboid {

void require_one_network(size_t count, const std::string& path);

// Reads an engine file and holds the options to it. A size that they name becomes its tuning size.
EngineFile read_engine_for(const std::string& path, const BuildOptions& options);

// The symbols of the size that the options name, or else `stored`.
std::vector<int64_t> tuning_symbols_for(const Signature& signature, const BuildOptions& options,
                                        const std::vector<int64_t>& stored = {});

// Why `plan`, of `file`, does not compute as the options ask, or nothing if it does.
std::optional<std::string> why_precision_differs(const EngineFile& file, const StoredPlan& plan,
                                                 const BuildOptions& options);

// The plan of `file` that runs on `gpu` as the options ask, or why there is none.
std::variant<StoredPlan, std::string> find_plan(const EngineFile& file, const Device& gpu,
                                                const BuildOptions& options);

// The one that the options name, or else the first.
std::shared_ptr<Device> open_gpu(const BuildOptions& options);

std::shared_ptr<const Engine> load_plan(const EngineFile& file, const StoredPlan& plan,
                                        const std::shared_ptr<Device>& gpu);

// Runs an engine file on a GPU with a plan that it holds, or fails: all that libcuboid_runtime
// does.
std::shared_ptr<const Engine> load_engine(const std::string& path, const BuildOptions& options);

}  // namespace cuboid
