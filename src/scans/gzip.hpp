#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace cuboid {

// Both give the first `size` bytes of `file`, unpacked if it is gzip, or all if it has fewer. They
// fail on a truncated or damaged stream. The first reads no further; the second reads on to the
// checksum, so `size` must be about all.
Bytes head_of_maybe_gzipped(const Bytes& file, size_t size);
Bytes body_of_maybe_gzipped(const Bytes& file, size_t size);

enum class Packing : uint8_t { kGzip, kZlib, kDeflate };

// As the second of those, for a stream that is known to be packed.
Bytes unpacked(const Bytes& stream, size_t size, Packing packing);
std::vector<std::byte> zlib_packed(std::span<const std::byte> bytes);
uint32_t checksum_after(uint32_t checksum, std::span<const std::byte> bytes);  // CRC-32, from 0

// One gzip stream, packed on several threads.
class GzipWriter {
 public:
  GzipWriter(AtomicFile& file, int threads);

  void write(std::span<const std::byte> bytes);
  void finish();

 private:
  AtomicFile& file_;
  int threads_;
  uint32_t checksum_ = 0;
  uint32_t size_ = 0;  // it wraps round, as the format says
};

}  // namespace cuboid
