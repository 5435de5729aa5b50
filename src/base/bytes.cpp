#include "base/bytes.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"

namespace cuboid {
namespace {

constexpr size_t kAlignmentBytes = 64;
constexpr size_t kHugePageBytes = size_t{2} << 20;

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
  const auto bytes = std::max<size_t>(size, 1);
  // Huge pages spare large activations most of their page faults and TLB misses.
  const bool huge = bytes >= 4 * kHugePageBytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePageBytes : kAlignmentBytes, bytes) != 0)
    fail_for_want_of(size);
  if (huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [](std::byte* block) { std::free(block); }};
}

void require_room(int64_t size) {
  void* trial = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (trial == MAP_FAILED) fail_for_want_of(size);
  munmap(trial, size);
}

}  // namespace cuboid
