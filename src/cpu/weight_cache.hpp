#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "base/tensor.hpp"

namespace cuboid::cpu {

// The constants of one program, in the layouts that its kernels have asked for. A kernel has only a
// few layouts whatever the input's shape, which bounds the cache. Threads may share it.
class WeightCache {
 public:
  // `pack` fills the bytes, the first time that this constant is wanted in this layout.
  const std::byte* packed(const Tensor& constant, const std::string& layout, int64_t bytes,
                          const std::function<void(std::byte*)>& pack);
  bool holds(const Tensor& constant) const;
  int64_t bytes() const;

 private:
  mutable std::mutex mutex_;
  int64_t bytes_ = 0;
  std::map<std::pair<const Tensor*, std::string>, std::shared_ptr<std::byte>> entries_;
};

}  // namespace cuboid::cpu
