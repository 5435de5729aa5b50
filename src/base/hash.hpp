#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace cuboid {

uint64_t checksum(std::span<const std::byte> bytes);  // XXH3, 64 bits
std::string digest(std::string_view content);         // XXH3, 128 bits, as 32 hex digits

}  // namespace cuboid
