#pragma once

#include <string>
#include <vector>

#include "cuboid/cuboid.hpp"

namespace cuboid::cli {

// The bytes of an input or an output, with no header, as trtexec reads and writes them.
struct RawTensor {
  explicit RawTensor(TensorInfo described)
      : info(std::move(described)), bytes(info.size_bytes, '\0') {}

  void load(const std::string& path);
  void randomise();
  std::vector<double> values() const;
  std::string dimensions(const char* separator) const;
  std::string type_name() const;
  std::string as_npy() const;

  TensorInfo info;
  std::string bytes;
};

}  // namespace cuboid::cli
