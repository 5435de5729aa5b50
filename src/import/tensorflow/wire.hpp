#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace cuboid::importer::tensorflow {

// A fault of the whole model, which no node may report as its own problem.
class FileError : public Error {
 public:
  using Error::Error;
};

[[noreturn]] void fail_as_damaged(std::string_view symptom);

// One level of a protobuf message, as views of its bytes. An absent field is 0 or empty, and one
// of the wrong wire type fails as damaged.
class Message {
 public:
  explicit Message(std::string_view encoded);

  bool has(uint32_t tag) const;
  int64_t integer(uint32_t tag) const;
  std::string_view bytes(uint32_t tag) const;
  Message message(uint32_t tag) const { return Message(bytes(tag)); }

  // Repeated fields, packed or not.
  std::vector<std::string_view> all_bytes(uint32_t tag) const;
  std::vector<int64_t> integers(uint32_t tag) const;
  std::string fixed_width_values(uint32_t tag) const;  // their bytes, end to end

 private:
  struct Field {
    uint32_t tag = 0;
    bool is_varint = false;
    int64_t integer = 0;
    std::string_view bytes;
  };

  std::vector<Field> fields_;
};

// Removes a varint from the front of `bytes`.
uint64_t take_varint(std::string_view& bytes);

}  // namespace cuboid::importer::tensorflow
