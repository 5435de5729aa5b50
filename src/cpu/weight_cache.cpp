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
    bytes_ += bytes;
  }
  return entry.get();
}

bool WeightCache::holds(const Tensor& constant) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.lower_bound({&constant, ""});
  return found != entries_.end() && found->first.first == &constant;
}

int64_t WeightCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

}  // namespace cuboid::cpu
