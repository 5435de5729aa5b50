#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/build/codegen/fused.hpp"
#include "cuda/build/codegen/workspace.hpp"
#include "cuda/build/device_spec.hpp"

namespace cuboid::cuda {

using Kernels = std::vector<Kernel>;

// One way to compute a layer.
struct Tactic {
  std::string name;
  Kernels kernels;
  double estimate_us = 0;  // ranks tactics where they cannot be timed
};

// A layer's tactics. The first is the plainest, which the tuner holds the others' results to.
struct Tactics {
  std::vector<Tactic> offered;
  std::vector<std::string> declined;  // why a faster family does not apply

  Tactics() = default;
  Tactics(std::string name, Kernels kernels) {
    offered.push_back({std::move(name), std::move(kernels)});
  }
};

// What tactics are a function of, besides their layer.
struct Setting {
  const DeviceSpec& device;
  Workspace& workspace;
  const std::vector<int64_t>& symbols;  // the size to choose for; kernels must suit any

  int64_t typical(const Dim& dim) const { return dim.evaluate(symbols); }
};

}  // namespace cuboid::cuda
