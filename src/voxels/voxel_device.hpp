#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "base/tensor.hpp"
#include "builder/options.hpp"
#include "runtime/backend.hpp"
#include "voxels/steps.hpp"

namespace cuboid {

namespace cuda {
class Compiler;
}

using Index3 = std::array<int64_t, 3>;

// Channels of a volume in a device's memory. Copies and parts share the elements.
struct Grid {
  std::shared_ptr<const void> memory;
  voxels::View view = {};
  int64_t channels = 0;
  Index3 extents = {};

  static Grid dense(std::shared_ptr<const void> memory, DType type, int64_t channels,
                    const Index3& extents, bool channels_last = false);

  DType type() const { return static_cast<DType>(view.type); }
  int64_t count() const { return channels * element_count(extents); }
  Grid channel(int64_t first, int64_t count = 1) const;
  // It may reach outside, for a copy that pads.
  Grid part(const Index3& start, const Index3& size) const;
  Grid flipped(int axis) const;
  Grid permuted(const std::array<int, 3>& axes) const;  // axis i is the old axes[i]
};

// Runs the steps of voxels.cuh, in order, on the CPU or on a GPU's default stream. It keeps count
// of the memory that it hands out.
class VoxelDevice {
 public:
  // On the GPU that the options choose, if its kernels can be compiled.
  explicit VoxelDevice(const BuildOptions& options);
  VoxelDevice(std::shared_ptr<Device> gpu, const cuda::Compiler& compiler,
              const std::string& cache_folder);

  Device& device() const { return *device_; }
  bool is_host() const { return kernels_.empty(); }
  int threads() const { return threads_; }

  // 0 stands for most of what the device has.
  void limit_memory(int64_t bytes) { limit_bytes_ = bytes; }
  int64_t available_bytes() const;
  // Counts memory that something else allocates, while the result lives. Fails past the limit.
  std::shared_ptr<void> reserve(int64_t bytes, std::string_view purpose);
  int64_t peak_bytes() const { return peak_bytes_; }

  std::shared_ptr<void> allocate(int64_t bytes, std::string_view purpose);
  Grid allocate(DType type, int64_t channels, const Index3& extents, std::string_view purpose);
  // On the CPU, the result is `bytes` itself.
  std::shared_ptr<const void> upload(const Bytes& bytes, std::string_view purpose);
  template <typename T>
  std::shared_ptr<const T> upload(const std::vector<T>& table) {
    return std::static_pointer_cast<const T>(
        upload(Bytes::copy_of(table.data(), table.size() * sizeof(T)), "a table"));
  }
  // [channels, extents...]. Unless the grid is dense, it must be of floats.
  Tensor download(const Grid& grid);

  void run(const VoxelStep& step);
  // Fills `to` from the part of `from` at `start`, with zeros where that lies outside.
  void copy(const Grid& from, const Grid& to, const Index3& start = {}, double slope = 1,
            double intercept = 0);
  void clear(const Grid& grid);
  // Of one channel of floats: for each slice, or for all.
  std::vector<voxels::Facts> survey_slices(const Grid& channel, voxels::Selection selection = {});
  voxels::Facts survey(const Grid& channel, const voxels::Selection& selection = {});

 private:
  struct Kernel {
    std::shared_ptr<void> module;
    void* function;
  };

  void load_kernels(const cuda::Compiler& compiler, const std::string& cache_folder);
  void upload_staged(void* target, std::span<const std::byte> bytes);

  std::shared_ptr<Device> device_;
  std::shared_ptr<void> staging_;  // pinned host memory
  std::vector<Kernel> kernels_;    // one for each kind of step; none on the CPU
  int threads_ = 1;
  int64_t limit_bytes_ = 0;
  std::shared_ptr<int64_t> used_bytes_ = std::make_shared<int64_t>(0);
  int64_t peak_bytes_ = 0;
};

// The CUDA source of each kind of step, in the order of VoxelStep.
std::vector<std::string> voxel_kernel_sources();

}  // namespace cuboid
