#include "import/tensorflow/checkpoint.hpp"

#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "base/files.hpp"
#include "import/tensorflow/tensors.hpp"

// The index is a table in LevelDB's format: blocks of sorted entries, a block that lists those
// blocks, and a footer.
namespace cuboid::importer::tensorflow {
namespace {

constexpr size_t kFooterBytes = 48;
constexpr std::string_view kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t kTrailerBytes = 5;  // a block's compression and checksum
constexpr size_t kLongestKey = 4096;

// Table k advances a byte's CRC-32C over k more bytes, so that eight bytes take one step.
constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78U);
      table[byte] = crc;
    }
  }
  return tables;
}();

template <typename T>
T load(std::string_view bytes) {
  T value = 0;
  if (bytes.size() < sizeof value) fail_as_damaged("the index of its variables is cut short");
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) fail_as_damaged("the index of its variables is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

// `handle` opens with the block's offset and size.
std::string_view block_at(std::string_view table, std::string_view handle) {
  take(table, take_varint(handle));
  const std::string_view block = take(table, take_varint(handle));
  const std::string_view trailer = take(table, kTrailerBytes);
  if (masked_checksum({block.data(), block.size() + 1}) != load<uint32_t>(trailer.substr(1))) {
    fail_as_damaged("the index of its variables fails its checksum");
  }
  if (trailer.front() != 0) {
    throw FileError(ErrorKind::kUnsupported,
                    "the index of its variables is compressed; load it in TensorFlow and save it "
                    "again");
  }
  return block;
}

// Each key shares a start with the one before. The restart points at the end only serve seeking.
std::vector<std::pair<std::string, std::string_view>> entries_of(std::string_view block) {
  const uint64_t restarts = load<uint32_t>(block.substr(block.size() < 4 ? 0 : block.size() - 4));
  std::string_view rest = take(block, block.size() - (4 * (restarts + 1)));
  std::vector<std::pair<std::string, std::string_view>> entries;
  std::string key;
  while (!rest.empty()) {
    const uint64_t shared = take_varint(rest);
    const uint64_t added = take_varint(rest);
    const uint64_t value_size = take_varint(rest);
    if (shared > key.size() || shared > kLongestKey) fail_as_damaged("a variable's key is broken");
    key.resize(shared);
    key += take(rest, added);
    entries.emplace_back(key, take(rest, value_size));
  }
  return entries;
}

Bytes map_part(const std::string& path) {
  try {
    Bytes content = map_file(path);
    if (!content.chars().starts_with("version https://git-lfs")) return content;
  } catch (const Error& error) {
    throw FileError(error.kind(),
                    text("its variables are missing: {}; copy the whole SavedModel folder, with "
                         "variables/ inside",
                         error.what()));
  }
  throw FileError(ErrorKind::kInvalid,
                  "its variables are Git LFS pointers; fetch them with `git lfs pull`");
}

}  // namespace

uint32_t masked_checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    const uint64_t word = load<uint64_t>(bytes) ^ crc;
    crc = 0;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) crc ^= kCrcTables[7 - i][(word >> (8 * i)) & 0xff];
  }
  for (const unsigned char byte : bytes) crc = (crc >> 8) ^ kCrcTables[0][(crc ^ byte) & 0xff];
  crc = ~crc;
  return ((crc >> 15) | (crc << 17)) + 0xa282ead8U;
}

Checkpoint::Checkpoint(std::string prefix)
    : prefix_(std::move(prefix)), index_(map_part(prefix_ + ".index")) {
  const std::string_view table = index_.chars();
  if (table.size() < kFooterBytes || !table.ends_with(kTableMagic)) {
    fail_as_damaged("variables.index is cut short, or is not a checkpoint's index");
  }
  std::string_view footer = table.substr(table.size() - kFooterBytes);
  take_varint(footer);  // the handle of a block of metadata
  take_varint(footer);
  const char* read_so_far = table.data();
  for (const auto& [last_key, handle] : entries_of(block_at(table, footer))) {
    const std::string_view block = block_at(table, handle);
    if (block.data() < read_so_far) fail_as_damaged("the blocks of variables.index overlap");
    read_so_far = block.data() + block.size();
    for (auto& entry : entries_of(block)) entries_.insert(std::move(entry));
  }
  const Message header(entries_[""]);
  shard_count_ = header.integer(1);
  if (header.integer(2) != 0) {
    throw FileError(ErrorKind::kUnsupported,
                    "its variables are big-endian; save it again on a little-endian machine");
  }
}

Tensor Checkpoint::read(std::string_view key) {
  const std::string what = text("the variable \"{}\"", key);
  const auto found = entries_.find(key);
  if (found == entries_.end()) fail_as_damaged(text("{} is not in variables.index", what));
  const Message entry(found->second);
  if (entry.has(7)) {
    refuse(text("{} is stored in slices", what),
           "save the model with no partitioner or sharding policy, or freeze it");
  }
  const DType type = dtype_of(entry.integer(1));
  const Bytes& data = shard(entry.integer(3));
  const auto offset = static_cast<uint64_t>(entry.integer(4));
  const auto size = static_cast<uint64_t>(entry.integer(5));
  if (offset > data.size() || size > data.size() - offset) {
    fail_as_damaged(text("its variables' data is cut short before the end of {}", what));
  }
  const Bytes elements = data.slice(offset, size);
  if (masked_checksum(elements.chars()) != (entry.has(6) ? load<uint32_t>(entry.bytes(6)) : 0)) {
    fail_as_damaged(text("{} fails its checksum", what));
  }
  return stored_tensor(type, read_shape(entry.message(2)), elements, what);
}

const Bytes& Checkpoint::shard(int64_t number) {
  if (!shards_.contains(number)) {
    shards_[number] = map_part(text("{}.data-{:05}-of-{:05}", prefix_, number, shard_count_));
  }
  return shards_[number];
}

}  // namespace cuboid::importer::tensorflow
