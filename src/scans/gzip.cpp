#include "scans/gzip.hpp"

#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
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

constexpr std::array kPackingNames = {"gzip", "zlib", "deflate"};
constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr size_t kMostGrowthBytes = 1024;  // of a chunk that does not pack, and is stored

bool is_gzip(std::span<const std::byte> bytes) {
  return bytes.size() >= 2 && bytes[0] == std::byte{0x1f} && bytes[1] == std::byte{0x8b};
}

// ISA-L only reads through its pointers to input.
uint8_t* start_of(std::span<const std::byte> bytes) {
  return reinterpret_cast<uint8_t*>(const_cast<std::byte*>(bytes.data()));
}

struct Piece {
  std::span<const std::byte> plain;
  std::span<std::byte> packed;
  uint32_t checksum = 0;
};

// Each piece ends on a whole byte, so that pieces packed apart make one stream.
void pack(Piece& piece) {
  isal_zstream stream;
  isal_deflate_stateless_init(&stream);
  stream.level = 1;
  stream.flush = FULL_FLUSH;
  stream.next_in = start_of(piece.plain);
  stream.avail_in = piece.plain.size();
  stream.next_out = start_of(piece.packed);
  stream.avail_out = piece.packed.size();
  const bool is_whole = isal_deflate_stateless(&stream) == COMP_OK;
  piece.packed = piece.packed.first(is_whole ? stream.total_out : 0);
  piece.checksum = checksum_after(0, piece.plain);
}

class Unpacker {
 public:
  Unpacker(const Bytes& file, Packing packing)
      : input_(file.span()),
        file_bytes_(file.size()),
        name_(kPackingNames[static_cast<size_t>(packing)]) {
    // MetaImage's writers use either header.
    if (packing != Packing::kDeflate) wrapper_ = is_gzip(input_) ? ISAL_GZIP : ISAL_ZLIB;
    start_member();
  }

  // Fewer than `size` only at the end of the stream.
  Bytes next(size_t size) {
    size = std::min<size_t>(size, file_bytes_ * kLargestDeflateRatio);
    const std::shared_ptr<std::byte> memory = allocate_bytes(static_cast<int64_t>(size));
    size_t filled = 0;
    while (filled < size && !has_ended_)
      filled += unpack_into({memory.get() + filled, std::min(size - filled, kMostAtOnce)});
    return {memory, {memory.get(), filled}};
  }

  bool has_ended() const { return has_ended_; }

 private:
  static constexpr size_t kMostAtOnce = size_t{1} << 30;

  void start_member() {
    isal_inflate_init(state_.get());
    state_->crc_flag = wrapper_;
  }

  size_t unpack_into(std::span<std::byte> output) {
    const size_t offered = std::min(input_.size(), kMostAtOnce);
    state_->next_in = start_of(input_);
    state_->avail_in = offered;
    state_->next_out = start_of(output);
    state_->avail_out = output.size();
    if (const int status = isal_inflate(state_.get()); status != ISAL_DECOMP_OK) {
      fail("its {} stream is damaged ({}); copy it again", name_,
           status == ISAL_INCORRECT_CHECKSUM ? "a wrong checksum" : "invalid data");
    }
    const size_t consumed = offered - state_->avail_in;
    const size_t produced = output.size() - state_->avail_out;
    input_ = input_.subspan(consumed);
    if (state_->block_state == ISAL_BLOCK_FINISH) {
      has_ended_ = wrapper_ != ISAL_GZIP || !is_gzip(input_);
      start_member();  // parallel compressors write several
    } else if (consumed == 0 && produced == 0) {
      fail("it is truncated: the {} stream ends early, after {} bytes; copy it again", name_,
           file_bytes_);
    }
    return produced;
  }

  std::unique_ptr<inflate_state> state_ = std::make_unique<inflate_state>();
  std::span<const std::byte> input_;
  size_t file_bytes_;
  const char* name_;
  uint32_t wrapper_ = ISAL_DEFLATE;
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
  return crc32_gzip_refl(checksum, start_of(bytes), bytes.size());
}

GzipWriter::GzipWriter(AtomicFile& file, int threads) : file_(file), threads_(threads) {
  constexpr std::array<uint8_t, 10> kHeader = {0x1f, 0x8b, Z_DEFLATED, 0, 0, 0, 0, 0, 0, 3};
  file_.write(std::as_bytes(std::span(kHeader)));
}

void GzipWriter::write(std::span<const std::byte> bytes) {
  constexpr size_t kRoomBytes = kChunkBytes + kMostGrowthBytes;
  const size_t most_at_once = std::min(size_t{8} * threads_, (bytes.size() / kChunkBytes) + 1);
  const auto room = std::make_unique_for_overwrite<std::byte[]>(most_at_once * kRoomBytes);
  while (!bytes.empty()) {
    std::vector<Piece> pieces;
    while (!bytes.empty() && pieces.size() < most_at_once) {
      const std::span<const std::byte> plain = bytes.first(std::min(bytes.size(), kChunkBytes));
      pieces.push_back({plain, {&room[pieces.size() * kRoomBytes], kRoomBytes}});
      bytes = bytes.subspan(plain.size());
    }
    cpu::parallel_for(threads_, std::ssize(pieces), 1,
                      [&](int64_t index, int64_t, int) { pack(pieces[index]); });
    for (const Piece& piece : pieces) {
      expect(!piece.packed.empty(), "a packed piece has room");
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
