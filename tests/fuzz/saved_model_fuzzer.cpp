// An input is a protobuf message that holds the files of a SavedModel.
#include <cstring>

#include "fuzz/graphs.hpp"
#include "fuzz/protobuf_mutator.hpp"
#include "import/common/refusal.hpp"
#include "import/tensorflow/checkpoint.hpp"
#include "import/tensorflow/import_tensorflow.hpp"
#include "import/tensorflow/wire.hpp"

namespace cuboid::fuzz {
namespace {

using namespace importer::tensorflow;

enum Part : uint8_t {
  kModel = 1,
  kEntry = 2,  // of the index: its key (1) and its value (2)
  kShard = 3,
  kWholeIndex = 4,  // in place of the entries, and read as it is
  kRawEntries = 5,  // joins the entries, so that their framing is fuzzed too
};

void append_varint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

void append_word(std::string& bytes, uint32_t word) {
  bytes.append(reinterpret_cast<const char*>(&word), sizeof word);
}

std::string table_entry(std::string_view key, std::string_view value) {
  std::string bytes(1, '\0');
  append_varint(bytes, key.size());
  append_varint(bytes, value.size());
  return bytes.append(key).append(value);
}

// Returns the block's handle.
std::string append_block(std::string& table, std::string block) {
  append_word(block, 0);  // no restart points
  std::string handle;
  append_varint(handle, table.size());
  append_varint(handle, block.size());
  block += '\0';  // not compressed
  append_word(block, masked_checksum(block));
  table += block;
  return handle;
}

// With right checksums, which a fuzzer could not find.
std::string index_of(const Message& parts) {
  if (parts.has(kWholeIndex)) return std::string(parts.bytes(kWholeIndex));
  std::string entries;
  for (const std::string_view bytes : parts.all_bytes(kEntry)) {
    const Message entry(bytes);
    entries += table_entry(entry.bytes(1), entry.bytes(2));
  }
  std::string table;
  const std::string data = append_block(table, entries.append(parts.bytes(kRawEntries)));
  std::string footer = data + append_block(table, table_entry("", data));
  footer.resize(40);
  return table + footer + "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
}

}  // namespace

void read(const Bytes& input) {
  const Message parts(input.chars());
  const std::string index = scratch_file("variables/variables.index", index_of(parts));
  scratch_file("variables/variables.data-00000-of-00001", parts.bytes(kShard));
  if (const std::string_view model = parts.bytes(kModel); !model.empty()) {
    const Bytes content = Bytes::copy_of(model.data(), model.size());
    use_import(import_tensorflow(content, scratch_file("saved_model.pb", ""), true, {}));
    return;
  }
  Checkpoint checkpoint(index.substr(0, index.rfind('.')));
  for (const std::string_view entry : parts.all_bytes(kEntry)) {
    is_refused([&] { checkpoint.read(Message(entry).bytes(1)); });
  }
}

bool mutate(std::string& input, Random& random) { return mutate_protobuf(input, random); }

}  // namespace cuboid::fuzz
