#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/tensor.hpp"

namespace cuboid::cpu {

// Keeps a layout alive for as long as its kernel.
struct PackedWeights {
  std::shared_ptr<const std::byte> bytes;

  const float* floats() const { return reinterpret_cast<const float*>(bytes.get()); }
};

// The constants of one program, in the layouts that its kernels have asked for. Layouts depend on
// the input's shape, so only a few that no kernel holds are kept. Threads may share it.
class WeightCache {
 public:
  // `pack` fills the bytes, the first time that this constant is wanted in this layout.
  PackedWeights packed(const Tensor& constant, const std::string& layout, int64_t bytes,
                       const std::function<void(std::byte*)>& pack);
  bool holds(const Tensor& constant) const;
  int64_t bytes() const;

 private:
  struct Entry {
    std::string layout;
    int64_t size_bytes;
    PackedWeights weights;
  };

  mutable std::mutex mutex_;
  int64_t bytes_ = 0;
  std::map<const Tensor*, std::vector<Entry>> entries_;  // the last used first
};

}  // namespace cuboid::cpu
