#include "fuzz/protobuf_mutator.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>
#include <vector>

namespace cuboid::fuzz {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

struct Field {
  int parent;     // -1 at the top
  uint64_t path;  // a hash of the keys that lead to it, its own too
  uint64_t key;
  std::string_view whole;
  std::string_view value;
};

bool take_varint(std::string_view& bytes, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

std::string varint(uint64_t value) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, value);
  return bytes;
}

bool take_value(std::string_view& bytes, Field& field) {
  const auto type = field.key % 8;
  uint64_t size = type == kFixed64 ? 8 : 4;
  if (type == kVarint) {
    std::string_view rest = bytes;
    if (!take_varint(rest, size)) return false;
    size = bytes.size() - rest.size();
  } else if (type == kBytes ? !take_varint(bytes, size) : type != kFixed64 && type != kFixed32) {
    return false;
  }
  if (size > bytes.size()) return false;
  field.value = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return true;
}

// Adds nothing unless all of `bytes` are fields.
bool list_fields(std::string_view bytes, int parent, std::vector<Field>& fields) {
  const size_t before = fields.size();
  while (!bytes.empty()) {
    const std::string_view from_start = bytes;
    Field field{.parent = parent};
    if (!take_varint(bytes, field.key) || field.key < 8 || !take_value(bytes, field)) {
      fields.resize(before);
      return false;
    }
    field.path = ((parent < 0 ? 0 : fields[parent].path) * 1009) + field.key;
    field.whole = from_start.substr(0, from_start.size() - bytes.size());
    fields.push_back(field);
  }
  return true;
}

std::string encoded_field(uint64_t key, std::string_view value) {
  return varint(key) + (key % 8 == kBytes ? varint(value.size()) : "") + std::string(value);
}

std::string with_replaced(std::string_view outer, std::string_view inner, const std::string& by) {
  return std::string(outer).replace(inner.data() - outer.data(), inner.size(), by);
}

template <typename T>
bool overwrite_element(std::string& bytes, Random& random) {
  if (bytes.empty() || bytes.size() % sizeof(T) != 0) return false;
  char* place = &bytes[random() % (bytes.size() / sizeof(T)) * sizeof(T)];
  T value = 0;
  std::memcpy(&value, place, sizeof value);
  if constexpr (std::is_integral_v<T>) {
    value = static_cast<T>(telling_integer(value, random));
  } else {
    value = static_cast<T>(telling_real(random));
  }
  std::memcpy(place, &value, sizeof value);
  return true;
}

// Bytes may be text, a tensor's elements, or packed varints.
std::string changed_value(const Field& field, Random& random) {
  std::string value(field.value);
  const auto type = field.key % 8;
  const auto way = random() % 6;
  if (type == kVarint || (type == kBytes && way == 0)) {
    std::string_view rest = field.value.substr(type == kVarint ? 0 : random() % (value.size() + 1));
    const size_t start = value.size() - rest.size();
    uint64_t old = 0;
    take_varint(rest, old);
    return value.substr(0, start) + varint(telling_integer(static_cast<int64_t>(old), random)) +
           std::string(rest);
  }
  if ((type != kBytes || way == 1) && overwrite_element<float>(value, random)) return value;
  if (way <= 3 && overwrite_element<int64_t>(value, random)) return value;
  if (way <= 4 && overwrite_element<int32_t>(value, random)) return value;
  mutate_bytes(value);
  return value;
}

// A field that lay at the same place in this input or an earlier one: another op, or attribute.
std::string relative_of(const Field& field, const std::vector<Field>& fields, Random& random) {
  constexpr size_t kMostKept = 512;
  constexpr size_t kLongestKept = 256;
  static std::map<uint64_t, std::vector<std::string>> earlier;
  std::vector<std::string_view> present;
  for (const Field& other : fields) {
    if (other.path == field.path) present.push_back(other.whole);
  }
  const std::string_view neighbour = present[random() % present.size()];
  std::vector<std::string>& kept = earlier[field.path];
  if (neighbour.size() <= kLongestKept && std::ranges::count(kept, neighbour) == 0) {
    if (kept.size() == kMostKept) kept.erase(kept.begin());
    kept.emplace_back(neighbour);
  }
  return kept.empty() || random() % 2 == 0 ? std::string(neighbour) : kept[random() % kept.size()];
}

std::string changed_field(const Field& field, const std::vector<Field>& fields, Random& random) {
  switch (random() % 8) {
    case 0:
      return "";
    case 1:
      return std::string(field.whole) + relative_of(field, fields, random);
    case 2:
    case 3:
      return relative_of(field, fields, random);
    default:
      return encoded_field(field.key, changed_value(field, random));
  }
}

}  // namespace

bool mutate_protobuf(std::string& encoded, Random& random) {
  std::vector<Field> fields;
  if (!list_fields(encoded, -1, fields) || fields.empty()) return false;
  for (int i = 0; i < std::ssize(fields); ++i) {
    if (fields[i].key % 8 == kBytes) list_fields(fields[i].value, i, fields);
  }
  const Field* field = &fields[random() % fields.size()];
  std::string changed = changed_field(*field, fields, random);
  for (; field->parent >= 0; field = &fields[field->parent]) {
    const Field& parent = fields[field->parent];
    changed = encoded_field(parent.key, with_replaced(parent.value, field->whole, changed));
  }
  encoded = with_replaced(encoded, field->whole, changed);
  return true;
}

}  // namespace cuboid::fuzz
