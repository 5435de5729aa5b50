#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.hpp"

namespace cuboid {

// What a job writes. A result replaces only an older one of its kind.
struct OutputKind {
  const char* name;  // "a cuboid engine"
  bool (*recognises)(const Bytes& content);
};

// Checks a job's outputs before it starts, so that it loses no file, and does not fail at its end.
class Outputs {
 public:
  // Empty names, and those of files that are not there, are passed over.
  explicit Outputs(const std::vector<std::string>& inputs);

  // Fails if `path` cannot be written, or names an input, another output or a file of another kind.
  void claim(const std::string& path, const OutputKind& kind);

 private:
  using Identity = std::pair<uint64_t, uint64_t>;  // a device and an inode
  using Place = std::pair<Identity, std::string>;  // a folder, and a name in it

  std::set<Identity> inputs_;
  std::map<Place, std::string> claimed_;
};

}  // namespace cuboid
