#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "base/bytes.hpp"

namespace cuboid {

// Maps a regular file. Fails with kIo, naming the path and the cause.
Bytes map_file(const std::string& path);

// Gives back the memory of bytes that lie in a mapped file, and leaves others alone. They stay
// readable.
void release_pages(const Bytes& bytes);

bool is_folder(const std::string& path);

// Fails at once if `path` could not be written, or is one of `sources`, so that no long job ends
// in that failure or in the loss of its own input.
void check_output_path(const std::string& path, std::span<const std::string> sources);

// Writes beside `path` and renames on commit(), so a failure leaves an older file untouched and
// no partial one.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);
  // These three are not for a pipe or a device.
  void resize(int64_t size);
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void read_at(int64_t offset, std::span<std::byte> bytes) const;
  void commit();

 private:
  std::string path_;
  std::string temporary_path_;
  int descriptor_ = -1;
};

// Through an AtomicFile.
void write_file(const std::string& path, std::string_view content);

}  // namespace cuboid
