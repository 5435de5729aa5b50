#include "cpu/weight_cache.hpp"

#include <algorithm>

#include "cpu/machine.hpp"

namespace cuboid::cpu {

PackedWeights WeightCache::packed(const Tensor& constant, const std::string& layout, int64_t bytes,
                                  const std::function<void(std::byte*)>& pack) {
  const std::scoped_lock lock(mutex_);
  std::vector<Entry>& entries = entries_[&constant];
  if (const auto found = std::ranges::find(entries, layout, &Entry::layout);
      found != entries.end()) {
    std::rotate(entries.begin(), found, found + 1);
    return entries[0].weights;
  }
  // One idle layout stays, so that two sizes can alternate without packing again.
  int idle = 0;
  for (auto entry = entries.begin(); entry != entries.end();) {
    const bool goes = entry->weights.bytes.use_count() == 1 && ++idle > 1;
    if (goes) bytes_ -= entry->size_bytes;
    entry = goes ? entries.erase(entry) : entry + 1;
  }
  require_memory(static_cast<double>(bytes), "a layer's weights");
  const std::shared_ptr<std::byte> fresh = allocate_bytes(bytes);
  pack(fresh.get());
  entries.insert(entries.begin(), {layout, bytes, {fresh}});
  bytes_ += bytes;
  return {fresh};
}

bool WeightCache::holds(const Tensor& constant) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(&constant);
  return found != entries_.end() && !found->second.empty();
}

int64_t WeightCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  return bytes_;
}

}  // namespace cuboid::cpu
