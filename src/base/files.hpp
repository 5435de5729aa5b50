#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"

namespace cuboid {

// Bytes that stand for files, by path. They are the caller's, so whoever keeps some copies them.
using MemoryFiles = std::map<std::string, std::span<const std::byte>>;

// Maps a regular file. Fails with kIo, naming the path and the cause.
Bytes map_file(const std::string& path);
// The same, or a copy of what `held` has in its place.
Bytes map_file(const std::string& path, const MemoryFiles& held);

// Gives back the memory of bytes that lie in a mapped file, and leaves others alone. They stay
// readable.
void release_pages(const Bytes& bytes);

bool is_mapped(const Bytes& bytes);
bool is_folder(const std::string& path);

// Its size and times. They change when it is written or replaced. Empty if it is not there.
std::string file_stamp(const std::string& path);

// The files that `work` maps on this thread, such as those that a model names for its weights.
std::vector<std::string> files_mapped_by(const std::function<void()>& work);

// A regular file, read into memory of our own, which a later write to the file cannot change.
class FileReader {
 public:
  explicit FileReader(std::string path, const MemoryFiles& held = {});
  ~FileReader();
  FileReader(const FileReader&) = delete;
  FileReader& operator=(const FileReader&) = delete;

  size_t size() const { return size_; }
  Bytes read(size_t offset, size_t size) const;  // aligned to 64 bytes; fails outside the file

 private:
  std::string path_;
  size_t size_ = 0;
  int descriptor_ = -1;
  std::optional<std::span<const std::byte>> held_;
};

// Writes beside `path` and renames on commit(), so a failure leaves an older file untouched and
// no partial one. The new file has the permissions of the old.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  const std::string& path() const { return path_; }  // past any symbolic link
  void write(std::span<const std::byte> bytes);
  // These three are not for a pipe or a device.
  void resize(int64_t size);
  void write_at(int64_t offset, std::span<const std::byte> bytes);
  void read_at(int64_t offset, std::span<std::byte> bytes) const;
  // Does all that a full disk could fail. Several files are each staged before any is committed.
  void stage();
  void commit();

 private:
  std::string path_;
  std::string temporary_path_;
  int descriptor_ = -1;
};

// Through an AtomicFile.
void write_file(const std::string& path, std::string_view content);

}  // namespace cuboid
