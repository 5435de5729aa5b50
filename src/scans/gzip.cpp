#include "scans/gzip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "cpu/parallel.hpp"

namespace cuboid {
namespace {

// For each Packing. MetaImage's writers use either header, and zlib can tell which.
constexpr std::array kWindowBits = {16 + MAX_WBITS, 32 + MAX_WBITS, -MAX_WBITS};
constexpr std::array kPackingNames = {"gzip", "zlib", "deflate"};
constexpr int kDefaultMemoryLevel = 8;
constexpr size_t kFlushBytes = 16;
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

struct Piece {
  std::span<const std::byte> plain;
  std::vector<std::byte> packed;  // emptied if zlib has no memory
  uint32_t checksum = 0;
};

// Each piece ends on a whole byte, so that pieces packed apart make one stream.
void pack(Piece& piece) {
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, kDefaultMemoryLevel,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    return piece.packed.clear();
  }
  const StreamGuard guard(&stream, deflateEnd);
  std::span<const std::byte> input = piece.plain;
  piece.packed.resize(step(deflate, stream, Z_SYNC_FLUSH, input, piece.packed).produced.size());
  piece.checksum = checksum_after(0, piece.plain);
}

class Unpacker {
 public:
  Unpacker(const Bytes& file, Packing packing)
      : input_(file.span()),
        file_bytes_(file.size()),
        name_(kPackingNames[static_cast<size_t>(packing)]) {
    if (inflateInit2(&stream_, kWindowBits[static_cast<size_t>(packing)]) != Z_OK)
      throw std::bad_alloc();
  }
  ~Unpacker() { inflateEnd(&stream_); }
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;

  // Fewer than `size` only at the end of the stream.
  Bytes next(size_t size) {
    size = std::min<size_t>(size, file_bytes_ * kLargestDeflateRatio);
    const std::shared_ptr<std::byte> memory = allocate_bytes(static_cast<int64_t>(size));
    size_t filled = 0;
    while (filled < size && !has_ended_) {
      filled += unpack_into({memory.get() + filled, std::min(size - filled, kChunkBytes)});
    }
    return {memory, {memory.get(), filled}};
  }

  bool has_ended() const { return has_ended_; }

 private:
  size_t unpack_into(std::span<std::byte> output) {
    const auto [status, produced] = step(inflate, stream_, Z_NO_FLUSH, input_, output);
    if (status == Z_STREAM_END) {
      has_ended_ = !is_gzip(input_);
      inflateReset(&stream_);  // parallel compressors write several members
    } else if (status == Z_BUF_ERROR) {
      fail("it is truncated: the {} stream ends early, after {} bytes; copy it again", name_,
           file_bytes_);
    } else if (status != Z_OK) {
      fail("its {} stream is damaged ({}); copy it again", name_,
           stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    return produced.size();
  }

  z_stream stream_{};
  std::span<const std::byte> input_;
  size_t file_bytes_;
  const char* name_;
  bool has_ended_ = false;
};

}  // namespace

Bytes head_of_maybe_gzipped(const Bytes& file, size_t size) {
  return is_gzip(file.span()) ? Unpacker(file, Packing::kGzip).next(size)
                              : file.slice(0, std::min(size, file.size()));
}

Bytes body_of_maybe_gzipped(const Bytes& file, size_t size) {
  return is_gzip(file.span()) ? unpacked(file, size, Packing::kGzip)
                              : head_of_maybe_gzipped(file, size);
}

Bytes unpacked(const Bytes& stream, size_t size, Packing packing) {
  check_unpacked_size("it", static_cast<double>(size));
  if (stream.empty()) fail("it is truncated: nothing follows its header; copy it again");
  Unpacker unpacker(stream, packing);
  Bytes body = unpacker.next(size);
  constexpr size_t kMostSurplusBytes = size_t{1} << 30;
  for (size_t surplus = 0; !unpacker.has_ended(); surplus += unpacker.next(kChunkBytes).size()) {
    if (surplus > kMostSurplusBytes) {
      fail("it unpacks to more than the limit of {} beyond what its header gives; save it again",
           byte_size_text(kMostSurplusBytes));
    }
  }
  return body;
}

std::vector<std::byte> zlib_packed(std::span<const std::byte> bytes) {
  uLongf size = compressBound(bytes.size());
  const std::shared_ptr<std::byte> room = allocate_bytes(static_cast<int64_t>(size));
  if (compress2(reinterpret_cast<Bytef*>(room.get()), &size,
                reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), Z_BEST_SPEED) != Z_OK)
    throw std::bad_alloc();
  return {room.get(), room.get() + size};
}

uint32_t checksum_after(uint32_t checksum, std::span<const std::byte> bytes) {
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

GzipWriter::GzipWriter(AtomicFile& file, int threads) : file_(file), threads_(threads) {
  constexpr std::array<uint8_t, 10> kHeader = {0x1f, 0x8b, Z_DEFLATED, 0, 0, 0, 0, 0, 0, 3};
  file_.write(std::as_bytes(std::span(kHeader)));
}

void GzipWriter::write(std::span<const std::byte> bytes) {
  const int64_t most_at_once = int64_t{4} * threads_;
  while (!bytes.empty()) {
    std::vector<Piece> pieces;
    while (!bytes.empty() && std::ssize(pieces) < most_at_once) {
      const std::span<const std::byte> plain = bytes.first(std::min(bytes.size(), kChunkBytes));
      pieces.push_back({plain, std::vector<std::byte>(compressBound(plain.size()) + kFlushBytes)});
      bytes = bytes.subspan(plain.size());
    }
    cpu::parallel_for(threads_, std::ssize(pieces), 1,
                      [&](int64_t index, int64_t, int) { pack(pieces[index]); });
    for (const Piece& piece : pieces) {
      if (piece.packed.empty()) throw std::bad_alloc();
      file_.write(piece.packed);
      checksum_ = crc32_combine(checksum_, piece.checksum, std::ssize(piece.plain));
      size_ += piece.plain.size();
    }
  }
}

void GzipWriter::finish() {
  constexpr std::array<uint8_t, 2> kEmptyLastBlock = {3, 0};
  const std::array trailer = {checksum_, size_};
  file_.write(std::as_bytes(std::span(kEmptyLastBlock)));
  file_.write(std::as_bytes(std::span(trailer)));
}

}  // namespace cuboid
