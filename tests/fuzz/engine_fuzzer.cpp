// An input is an engine file whose sizes and checksums may be wrong. They are put right, so that
// the fuzzer reaches the decoders. docs/engine-file.md has the layout.
#include <cstring>

#include "base/checked.hpp"
#include "base/hash.hpp"
#include "cuda/exec/plan.hpp"
#include "fuzz/graphs.hpp"
#include "fuzz/harness.hpp"
#include "runtime/engine_file.hpp"
#include "runtime/schema_support.hpp"

namespace cuboid::fuzz {
namespace {

constexpr size_t kDescriptionSizeOffset = 12;
constexpr size_t kFileSizeOffset = 16;
constexpr size_t kChecksumOffset = 24;
constexpr size_t kHeaderBytes = 32;
constexpr size_t kBlobChecksumOffset = 16;

template <typename T>
T load(std::span<char> bytes, size_t offset) {
  T value = 0;
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

template <typename T>
void store(std::span<char> bytes, size_t offset, T value) {
  std::memcpy(&bytes[offset], &value, sizeof value);
}

// Empty if it does not lie inside.
std::span<char> part_of(std::span<char> bytes, size_t offset, size_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) return {};
  return bytes.subspan(offset, size);
}

struct Parts {
  std::span<char> description;
  const stored::Engine* root = nullptr;  // null if the description is malformed
  std::vector<std::span<char>> blobs;
};

Parts parts_of(std::span<char> file) {
  Parts parts{part_of(file, kHeaderBytes, load<uint32_t>(file, kDescriptionSizeOffset))};
  const Bytes description(nullptr, std::as_bytes(parts.description));
  if (is_refused([&] { parts.root = &stored::verified_root<stored::Engine>(description); })) {
    return parts;
  }
  const size_t start = round_up(kHeaderBytes + description.size(), 256);
  for (const stored::Blob& blob : stored::items_of(*parts.root->blobs())) {
    parts.blobs.push_back(part_of(file, start + blob.offset(), blob.size()));
  }
  return parts;
}

std::string sealed(std::string file) {
  if (file.size() < kHeaderBytes) return file;
  const Parts parts = parts_of(file);
  std::string result = file;
  for (size_t i = 0; i < parts.blobs.size(); ++i) {
    const auto* place =
        reinterpret_cast<const char*>(parts.root->blobs()->Data()) + (i * sizeof(stored::Blob));
    store(result, place - file.data() + kBlobChecksumOffset,
          checksum(std::as_bytes(parts.blobs[i])));
  }
  store<uint64_t>(result, kFileSizeOffset, file.size());
  store(result, kChecksumOffset,
        checksum(std::as_bytes(part_of(result, kHeaderBytes, parts.description.size()))));
  return result;
}

// Not the weights or the cubins, which are most of a file, and which nothing decodes.
std::span<char> some_description(const Parts& parts, Random& random) {
  if (parts.root == nullptr || random() % 4 == 0) return parts.description;
  std::vector<size_t> indices = {static_cast<size_t>(parts.root->graph())};
  for (const auto* plan : *parts.root->plans()) indices.push_back(plan->description());
  const size_t index = indices[random() % indices.size()];
  return index < parts.blobs.size() ? parts.blobs[index] : parts.description;
}

template <typename T>
bool change_a_word(std::span<char> bytes, Random& random) {
  if (bytes.size() < sizeof(T)) return false;
  const size_t offset = random() % (bytes.size() / sizeof(T)) * sizeof(T);
  store(bytes, offset, static_cast<T>(telling_integer(load<T>(bytes, offset), random)));
  return true;
}

}  // namespace

void read(const Bytes& input) {
  const std::string path = scratch_file("engine", sealed(std::string(input.chars())));
  const EngineFile file = read_engine_file(path);
  is_refused([&] {
    const std::vector<int64_t> symbols =
        file.tuning_symbols.empty() ? typical_symbols(file.signature) : file.tuning_symbols;
    std::vector<Extents> extents;
    for (const Port& port : file.signature.inputs) {
      extents.push_back(evaluate(port.type.shape, symbols));
    }
    bind_symbols(file.signature, extents);
  });
  for (const StoredPlan& plan : file.plans) {
    is_refused([&] { cuda::decode_plan(plan, file.signature); });
  }
  if (file.graph) use_graph(restore_graph(file, path));
}

bool mutate(std::string& input, Random& random) {
  if (input.size() < kHeaderBytes) return false;
  const std::span<char> bytes = some_description(parts_of(input), random);
  const auto way = random() % 4;
  if (way == 0) return change_a_word<int8_t>(bytes, random);
  return way == 1 ? change_a_word<int32_t>(bytes, random) : change_a_word<int64_t>(bytes, random);
}

}  // namespace cuboid::fuzz
