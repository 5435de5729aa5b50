#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "cpu/kernel.hpp"
#include "cpu/kernels/map_program.hpp"

namespace cuboid::cpu {

// A kernel whose output is a list of equal units, such as voxels. Threads take chunks of them, and
// apply the epilogue to each chunk while it is still in their cache.
class ChunkedKernel : public Kernel {
 public:
  void run(const Arguments& arguments) override;

  int64_t unit_elements() const { return unit_elements_; }
  void run_units(const Arguments& arguments, int64_t begin, int64_t end, int thread) const;

 protected:
  struct Units {
    int64_t elements = 1;
    int64_t cost = 1;  // roughly, the arithmetic for one element
    int64_t thread_scratch_bytes = 0;
  };

  ChunkedKernel(const Problem& problem, Units units);
  virtual void compute(const Arguments& arguments, int64_t begin, int64_t end,
                       std::byte* thread_scratch) const = 0;

 private:
  int threads_;
  size_t input_count_;
  int64_t unit_elements_;
  int64_t unit_count_;
  int64_t chunk_units_;
  int64_t thread_scratch_bytes_;
  std::optional<MapProgram> epilogue_;
};

}  // namespace cuboid::cpu
