#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace cuboid {

// Read-only bytes that keep their owner (an allocation or a mapped file) alive. Cheap to copy.
class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, std::span<const std::byte> view)
      : owner_(std::move(owner)), view_(view) {}
  explicit Bytes(std::vector<std::byte> owned);
  static Bytes copy_of(const void* data, size_t size);  // aligned to 64 bytes

  const std::byte* data() const { return view_.data(); }
  size_t size() const { return view_.size(); }
  bool empty() const { return view_.empty(); }
  std::span<const std::byte> span() const { return view_; }
  std::string_view chars() const { return {reinterpret_cast<const char*>(data()), size()}; }
  const std::shared_ptr<const void>& owner() const { return owner_; }
  Bytes slice(size_t offset, size_t size) const;  // fails outside the bytes

 private:
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> view_;
};

// Uninitialised and aligned to 64 bytes. Fails with kOutOfMemory, saying how much was needed.
std::shared_ptr<std::byte> allocate_bytes(int64_t size);

// Fails likewise unless so much could be allocated now. For libraries that do not say when they run
// out of memory.
void require_room(int64_t size);

}  // namespace cuboid
