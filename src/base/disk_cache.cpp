#include "base/disk_cache.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/hash.hpp"

namespace cuboid {
namespace {

namespace fs = std::filesystem;

// With the key, so that a sound entry under another's name is not taken.
uint64_t checksum_of(const std::string& key_digest, std::span<const std::byte> value) {
  return checksum(value) ^ checksum(std::as_bytes(std::span(key_digest)));
}

}  // namespace

DiskCache::DiskCache(const std::string& root, std::string_view kind) {
  if (root.empty()) return;
  folder_ = text("{}/{}/", root, kind);
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
}

std::optional<Bytes> DiskCache::find(const std::string& key_digest) const {
  std::error_code ignored;
  const std::string path = folder_ + key_digest;
  if (folder_.empty() || !fs::exists(path, ignored)) return std::nullopt;
  try {
    const Bytes file = map_file(path);
    uint64_t stored = 0;
    if (file.size() < sizeof(stored)) return std::nullopt;
    std::memcpy(&stored, file.data(), sizeof(stored));
    const std::span<const std::byte> value = file.span().subspan(sizeof(stored));
    if (checksum_of(key_digest, value) != stored) return std::nullopt;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    return Bytes::copy_of(value.data(), value.size());
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::store(const std::string& key_digest, std::span<const std::byte> value) const {
  if (folder_.empty()) return;
  try {
    const uint64_t sum = checksum_of(key_digest, value);
    AtomicFile file(folder_ + key_digest);
    file.write(std::as_bytes(std::span(&sum, 1)));
    file.write(value);
    file.commit();
  } catch (const Error&) {
    return;
  }
}

void DiskCache::trim(int64_t most_bytes) const {
  struct Entry {
    fs::file_time_type used;
    int64_t bytes;
    fs::path path;
  };
  constexpr int64_t kBlockBytes = 4096;
  std::vector<Entry> entries;
  std::error_code failure;
  for (fs::directory_iterator file(folder_, failure); !failure && file != fs::directory_iterator();
       file.increment(failure)) {
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (!gone)
      entries.push_back({file->last_write_time(gone), std::max(bytes, kBlockBytes), file->path()});
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.used > b.used; });
  int64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > most_bytes) fs::remove(entry.path, failure);
  }
}

}  // namespace cuboid
