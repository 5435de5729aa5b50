#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// A zip file of one stored entry, as what goes before and after its bytes. libzip would need a
// second copy of them, and scores can be larger than the memory.
namespace cuboid {

struct ZipEntry {
  std::string name;
  int64_t size = 0;
  uint32_t checksum = 0;

  std::string start() const;
  std::string end() const;
  bool opens(std::string_view file) const;  // it was written so, for an entry of this name
};

}  // namespace cuboid
