#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace cuboid::os {

// Null when there is no memory.
std::shared_ptr<std::byte> allocate(size_t bytes, size_t alignment_bytes);
// Zeros that a child of run_isolated() writes for its parent to read. Null when there is no memory.
std::shared_ptr<void> allocate_shared(size_t bytes);

bool has_room_for(size_t bytes);
// Gives the system what the allocator holds and nobody uses.
void return_free_memory();
// Allocations fail once the process has grown by more than this.
void limit_growth(int64_t bytes);
int64_t peak_memory_bytes() noexcept;

}  // namespace cuboid::os
