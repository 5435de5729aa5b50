#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/compile/codegen/fused.hpp"
#include "cuda/compile/codegen/workspace.hpp"
#include "cuda/exec/device_spec.hpp"

namespace cuboid::cuda {

using Kernels = std::vector<Kernel>;

// One way to compute a layer.
struct Tactic {
  std::string name;
  Kernels kernels;
  double estimate_us = 0;  // ranks tactics where they cannot be timed
  std::string_view family;
};

// A layer's tactics. The first is the plainest, which the tuner holds the others' results to.
struct Tactics {
  std::vector<Tactic> offered;
  std::vector<std::string> declined;  // why each other family does not apply

  Tactics() = default;
  Tactics(std::string name, Kernels kernels) {
    offered.push_back({std::move(name), std::move(kernels)});
  }
};

// The tactic with the lowest estimate: the choice when nothing is timed.
inline const Tactic& best_by_rule(const Tactics& tactics) {
  return *std::min_element(
      tactics.offered.begin(), tactics.offered.end(),
      [](const Tactic& a, const Tactic& b) { return a.estimate_us < b.estimate_us; });
}

// What tactics are a function of, besides their layer.
struct Setting {
  const DeviceSpec& device;
  Workspace& workspace;
  // From plan_symbols(): the size and the GPU to choose for. Kernels must suit any.
  const std::vector<int64_t>& symbols;
  int64_t most_multiprocessors = 1024;  // a bound keeps indices in 32 bits

  // Of the GPU that will run the engine, for grids. Estimates take device.multiprocessors.
  Dim multiprocessors() const {
    return min(Dim::symbol(static_cast<int>(symbols.size()) - 1), most_multiprocessors);
  }

  int64_t typical(const Dim& dim) const { return dim.evaluate(symbols); }
  // The time to read or write a tensor once.
  double memory_us(const View& view) const {
    return static_cast<double>(typical(element_count(view.shape)) * size_bytes(view.type)) /
           device.rates.bytes_per_us;
  }
};

}  // namespace cuboid::cuda
