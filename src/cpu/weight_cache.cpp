#include "cpu/weight_cache.hpp"

#include "cpu/machine.hpp"

namespace cuboid::cpu {

const std::byte* WeightCache::packed(const Tensor& constant, const std::string& layout,
                                     int64_t bytes, const std::function<void(std::byte*)>& pack) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<std::byte>& entry = entries_[{&constant, layout}];
  if (entry == nullptr) {
    require_memory(static_cast<double>(bytes), "a layer's weights");
    std::shared_ptr<std::byte> fresh = allocate_bytes(bytes);
    pack(fresh.get());
    entry = std::move(fresh);
  }
  return entry.get();
}

}  // namespace cuboid::cpu
