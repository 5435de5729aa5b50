#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/tensor.hpp"

namespace cuboid::importer::tensorflow {

// CRC-32C, rotated and offset as LevelDB stores it.
uint32_t masked_checksum(std::string_view bytes);

// A tensor bundle: the sorted table "<prefix>.index", which says where each tensor lies in the
// shards "<prefix>.data-00000-of-00001". Every failure that is not a Refusal is a FileError.
class Checkpoint {
 public:
  explicit Checkpoint(std::string prefix);

  Tensor read(std::string_view key);

 private:
  const Bytes& shard(int64_t number);

  std::string prefix_;
  Bytes index_;
  std::map<std::string, std::string_view, std::less<>> entries_;
  int64_t shard_count_ = 0;
  std::map<int64_t, Bytes> shards_;
};

}  // namespace cuboid::importer::tensorflow
