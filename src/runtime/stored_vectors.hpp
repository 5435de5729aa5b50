#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstring>
#include <type_traits>
#include <vector>

namespace cuboid::stored {

// Numbers or structs. FlatBuffers' verifier aligns a vector only to 4 bytes, so wider items must
// not be read in place.
template <typename T>
auto items_of(const flatbuffers::Vector<T>& stored) {
  std::vector<std::remove_const_t<std::remove_pointer_t<T>>> items(stored.size());
  if (!items.empty()) std::memcpy(items.data(), stored.Data(), items.size() * sizeof items[0]);
  return items;
}

}  // namespace cuboid::stored
