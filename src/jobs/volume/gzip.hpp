#pragma once

#include <span>
#include <string>

#include "base/files.hpp"

namespace cuboid {

// The file's bytes, unpacked if they are gzip. Fails on a truncated or damaged stream.
Bytes read_maybe_gzipped(const std::string& path);

// One gzip stream, packed on several threads, and written as an AtomicFile is.
class GzipFile {
 public:
  GzipFile(std::string path, int threads);

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  AtomicFile file_;
  int threads_;
  uint32_t checksum_ = 0;
  uint32_t size_ = 0;  // it wraps round, as the format says
};

}  // namespace cuboid
