#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"

namespace cuboid {

// Files named by a digest of their key, with a checksum, and written by rename, so builds may share
// a folder. It only ever saves time: a missing, damaged or read-only cache is an empty one.
class DiskCache {
 public:
  // An empty `root` turns it off.
  DiskCache(const std::string& root, std::string_view kind);

  std::optional<Bytes> find(const std::string& key_digest) const;
  void store(const std::string& key_digest, std::span<const std::byte> value) const;
  // Removes the entries used longest ago, beyond the limit.
  void trim(int64_t most_bytes) const;

 private:
  std::string folder_;
};

}  // namespace cuboid
