#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/bytes.hpp"

namespace cuboid {

// Maps a regular file. Fails with kIo, naming the path and the cause.
Bytes map_file(const std::string& path);

// Writes beside `path` and renames on commit(), so a failure leaves an older file untouched and
// no partial one.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::string path_;
  std::string temporary_path_;
  int descriptor_ = -1;
};

}  // namespace cuboid
