#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/exec/driver.hpp"
#include "cuda/exec/plan.hpp"

namespace cuboid::cuda {

// Where a plan's addresses lie on the GPU.
struct Memory {
  std::vector<DevicePointer> buffers;
  std::vector<DevicePointer> weights;
  std::vector<DevicePointer> inputs;
  std::vector<DevicePointer> outputs;
  DevicePointer status = 0;  // an int32 per layer
};

// A launch with its dims evaluated. `launch` must outlive it.
class BoundLaunch {
 public:
  // Fails when a size is beyond what the kernel can index.
  BoundLaunch(const Launch& launch, Handle function, std::span<const int64_t> symbols);

  int layer() const { return launch_->layer; }
  bool is_empty() const { return blocks_ == 0; }
  bool waits_itself() const { return launch_->waits_itself; }
  bool uses_callers_tensors() const { return uses_callers_tensors_; }

  // Writes the pointers and tensor maps into the arguments, without allocating.
  void point_at(const Memory& memory, const Driver& driver);
  void start(const Driver& driver, Handle stream);
  KernelNodeParameters node_parameters();

 private:
  struct alignas(128) Block {
    uint64_t words[16];
  };
  struct BoundMap {
    uint64_t extents[5];
    uint64_t strides_bytes[5];
    uint32_t box[5];
    uint32_t steps[5];
    int lower_corner[3];
    int upper_corner[3];
    int64_t offset_bytes;
  };

  uint64_t& word(size_t index);  // of the pointers and scalars
  DevicePointer base_of(const Address& address, const Memory& memory) const;
  void encode_map(size_t index, const Memory& memory, const Driver& driver);

  const Launch* launch_;
  Handle function_;
  unsigned blocks_ = 0;
  bool uses_callers_tensors_ = false;
  std::vector<BoundMap> maps_;
  std::vector<int64_t> pointer_offsets_bytes_;
  std::vector<Block> arguments_;
  void* argument_list_ = nullptr;
};

}  // namespace cuboid::cuda
