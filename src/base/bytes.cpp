#include "base/bytes.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/os/memory.hpp"

namespace cuboid {
namespace {

constexpr size_t kAlignmentBytes = 64;

[[noreturn]] void fail_for_want_of(int64_t size) {
  fail(ErrorKind::kOutOfMemory, "out of host memory: {} more was needed; try a smaller input",
       byte_size_text(static_cast<double>(size)));
}

}  // namespace

Bytes::Bytes(std::vector<std::byte> owned) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(owned));
  view_ = *owner;
  owner_ = std::move(owner);
}

Bytes Bytes::copy_of(const void* data, size_t size) {
  const auto copy = allocate_bytes(static_cast<int64_t>(size));
  if (size > 0) std::memcpy(copy.get(), data, size);
  return {copy, {copy.get(), size}};
}

Bytes Bytes::slice(size_t offset, size_t size) const {
  if (offset > view_.size() || size > view_.size() - offset) {
    fail("{} bytes are needed at offset {}, but the data ends at {}", size, offset, view_.size());
  }
  return {owner_, view_.subspan(offset, size)};
}

std::shared_ptr<std::byte> allocate_bytes(int64_t size) {
  expect(size >= 0, "an allocation's size is not negative");
  std::shared_ptr<std::byte> memory = os::allocate(std::max<size_t>(size, 1), kAlignmentBytes);
  if (!memory) fail_for_want_of(size);
  return memory;
}

void require_room(int64_t size) {
  if (!os::has_room_for(size)) fail_for_want_of(size);
}

}  // namespace cuboid
