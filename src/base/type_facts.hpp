#pragma once

#include "base/dtype.hpp"

// The rest of a type's row in dtype.cpp, which only those need who convert it or generate code.
namespace cuboid {

std::string_view kernel_name_of(DType type);  // as in types.cuh: "f32", "u8"

// A float that is narrower than float32, in the low bits of a word.
struct FloatCodec {
  uint16_t (*narrow)(float) = nullptr;
  float (*widen)(uint16_t) = nullptr;

  uint16_t narrow_double(double value) const;  // rounds only once
};
const FloatCodec& codec_of(DType half);

// Calls `work` with a zero of the integer that holds its bits, and its codec.
template <typename Work>
auto with_codec(DType half, const Work& work) {
  return size_bytes(half) == 1 ? work(uint8_t{}, codec_of(half)) : work(uint16_t{}, codec_of(half));
}

}  // namespace cuboid
