#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/reporter.hpp"
#include "cuda/exec/device_spec.hpp"
#include "ir/graph.hpp"
#include "runtime/backend.hpp"

namespace cuboid::cuda {

struct PlanOptions {
  // The GPU to build for and time on. Null builds for `architecture` by rule alone.
  std::shared_ptr<Device> device;
  std::string architecture;  // "sm_75"; empty means the device's
  bool tune = true;
  std::vector<int64_t> tuning_symbols;  // the size to choose tactics for; see guess_symbols()
  int threads = 0;                      // for compiling; 0 means all
  Reporter reporter;
};

// A GPU of that architecture, or if it is empty, of the generation of `gpu`.
DeviceSpec generation_of(const Device* gpu, const std::string& architecture = "");

// Lowers an optimised graph that has its numerics, and compiles and tunes its kernels.
StoredPlan build_plan(const Graph& graph, const PlanOptions& options);

}  // namespace cuboid::cuda
