#pragma once

#include <memory>
#include <vector>

#include "cuda/compile/jit/kernel_library.hpp"
#include "cuda/compile/lowering.hpp"
#include "cuda/exec/bound_launch.hpp"
#include "cuda/exec/gpu.hpp"

namespace cuboid::cuda {

// Random operands. Zeros would hide wrong indexing, and run faster than real data.
Tensor trial_data(DType type, int64_t count);

// Runs the tactics of one layer on the GPU, all on the same random operands.
class Trial {
 public:
  struct Outcome {
    double microseconds = 0;
    std::vector<std::vector<double>> samples;  // of each of the layer's results
  };

  Trial(Gpu& gpu, const Setting& setting, const KernelLibrary& library, const LoweredLayer& layer)
      : gpu_(gpu), setting_(setting), library_(library), layer_(layer) {}

  Outcome run(const Tactic& tactic);

 private:
  // A range of a result that is cleared before a run and read after it.
  struct Window {
    int64_t first_elem;
    int64_t count;
    void* memory;
  };

  void provide(const View& view, bool is_read);
  DevicePointer& base_of(const View& view);
  int64_t span_elems(const View& view) const;
  std::vector<Window> windows_of(const View& view);
  std::vector<double> sample(const View& view);

  Gpu& gpu_;
  const Setting& setting_;
  const KernelLibrary& library_;
  const LoweredLayer& layer_;
  Memory memory_;
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace cuboid::cuda
