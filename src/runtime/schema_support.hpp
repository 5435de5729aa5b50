#pragma once

#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "engine_generated.h"
#include "runtime/stored_vectors.hpp"

// What the two readers and writers of engine.fbs share.
namespace cuboid::stored {

using Strings = flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>;

inline std::vector<std::string> strings_of(const Strings& strings) {
  std::vector<std::string> result;
  for (const auto* string : strings) result.push_back(string->str());
  return result;
}

template <typename Enum>
Enum enum_of(int number, Enum last, const char* what) {
  if (number < 0 || number > static_cast<int>(last)) {
    fail(ErrorKind::kUnsupported, "{} number {} is unknown", what, number);
  }
  return static_cast<Enum>(number);
}

template <typename Root>
Bytes finished(flatbuffers::FlatBufferBuilder& builder, flatbuffers::Offset<Root> root) {
  builder.Finish(root);
  return Bytes::copy_of(builder.GetBufferPointer(), builder.GetSize());
}

template <typename Root>
const Root& verified_root(const Bytes& bytes) {
  constexpr int kMaxDepth = 16;
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail("a description is too large");
  // A table takes at least four bytes, which bounds the verifier's work by the size.
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
                                 kMaxDepth, bytes.size() / 4);
  if (!verifier.VerifyBuffer<Root>(nullptr)) fail("a description is malformed");
  return *flatbuffers::GetRoot<Root>(bytes.data());
}

}  // namespace cuboid::stored
