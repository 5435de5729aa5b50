#pragma once

#include <memory>
#include <vector>

#include "cuda/exec/bound_launch.hpp"
#include "cuda/exec/gpu.hpp"

namespace cuboid::cuda {

// Launches that start together: as a CUDA graph, or one by one where the driver has none. The
// GPU's context must be current, and the launches must outlive it.
class LaunchGraph {
 public:
  struct Step {
    BoundLaunch* launch;
    std::vector<int> parents;  // earlier steps
  };

  LaunchGraph(Gpu& gpu, std::vector<Step> steps);

  void refresh(int step);  // after its launch was pointed elsewhere
  void start(Handle stream);
  void start_each(Handle stream);  // a stream that is being captured takes kernels, but no graph

 private:
  const Driver& driver_;
  std::vector<Step> steps_;
  std::vector<Handle> nodes_;
  std::shared_ptr<void> graph_;
  std::shared_ptr<void> executable_;
};

// The GPU's time for `launches` in a row, as it would be inside a longer graph.
double time_in_sequence_ms(Gpu& gpu, const std::vector<BoundLaunch*>& launches);

}  // namespace cuboid::cuda
