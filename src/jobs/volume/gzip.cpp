#include "jobs/volume/gzip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"

namespace cuboid {
namespace {

constexpr int kGzipWindowBits = 16 + MAX_WBITS;
constexpr int kDefaultMemoryLevel = 8;
constexpr size_t kChunkBytes = size_t{1} << 20;

using StreamGuard = std::unique_ptr<z_stream, int (*)(z_stream*)>;

bool is_gzip(std::span<const std::byte> bytes) {
  return bytes.size() >= 2 && bytes[0] == std::byte{0x1f} && bytes[1] == std::byte{0x8b};
}

struct Step {
  int status;
  std::span<const std::byte> produced;
};

// One call of inflate or deflate, which drops from `input` what it has consumed.
Step step(int (*process)(z_stream*, int), z_stream& stream, int flush,
          std::span<const std::byte>& input, std::span<std::byte> output) {
  const size_t offered = std::min(input.size(), kChunkBytes);
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = offered;
  stream.next_out = reinterpret_cast<Bytef*>(output.data());
  stream.avail_out = output.size();
  const int status = process(&stream, flush);
  input = input.subspan(offered - stream.avail_in);
  return {status, output.first(output.size() - stream.avail_out)};
}

}  // namespace

Bytes read_maybe_gzipped(const std::string& path) {
  Bytes packed = map_file(path);
  std::span<const std::byte> input = packed.span();
  if (!is_gzip(input)) return packed;

  z_stream stream{};
  if (inflateInit2(&stream, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
  const StreamGuard guard(&stream, inflateEnd);
  std::vector<std::byte> unpacked;
  std::vector<std::byte> chunk(kChunkBytes);
  while (true) {
    const auto [status, produced] = step(inflate, stream, Z_NO_FLUSH, input, chunk);
    unpacked.insert(unpacked.end(), produced.begin(), produced.end());
    if (status == Z_STREAM_END) {
      if (!is_gzip(input)) return Bytes(std::move(unpacked));
      inflateReset(&stream);  // parallel compressors write several members
    } else if (status == Z_BUF_ERROR) {
      fail("it is truncated: the gzip stream ends early, after {} bytes; copy it again",
           packed.size());
    } else if (status != Z_OK) {
      fail("its gzip stream is damaged ({}); copy it again",
           stream.msg != nullptr ? stream.msg : zError(status));
    }
  }
}

void write_gzipped(const std::string& path, std::span<const Bytes> parts) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindowBits, kDefaultMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc();
  }
  const StreamGuard guard(&stream, deflateEnd);
  AtomicFile file(path);
  std::vector<std::byte> chunk(kChunkBytes);
  const auto pack = [&](std::span<const std::byte>& input, int flush) {
    const auto [status, produced] = step(deflate, stream, flush, input, chunk);
    expect(status == Z_OK || status == Z_STREAM_END, "deflate makes progress");
    file.write(produced);
    return status;
  };
  std::span<const std::byte> input;
  for (const Bytes& part : parts) {
    for (input = part.span(); !input.empty();) pack(input, Z_NO_FLUSH);
  }
  while (pack(input, Z_FINISH) != Z_STREAM_END) {
  }
  file.commit();
}

}  // namespace cuboid
