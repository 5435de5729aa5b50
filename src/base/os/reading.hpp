#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

// Files by the C library's descriptors. A call that gives -1 or null has set errno.
namespace cuboid::os {

int open_to_read(const std::string& path);
void close_file(int descriptor);
// Empty for a folder, a pipe or a device.
std::optional<size_t> size_if_regular(int descriptor);
// Gives how many bytes came, which is 0 only at the end.
int64_t read_some(int descriptor, size_t offset, std::span<std::byte> bytes);

// The mapping outlives the descriptor.
void* map_to_read(int descriptor, size_t size);
void unmap(void* start, size_t size);
// Gives back the memory of mapped bytes, which stay readable.
void drop_pages(std::span<const std::byte> mapped);

// Fails with kIo, and the cause that errno holds.
[[noreturn]] void fail_io(const char* action, const std::string& path);

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close_file(number);
  }
};

}  // namespace cuboid::os
