#pragma once

// Layer: Half, Source, X, kHasPrologue, kRagged, kZeroPoint, input_value.

// What is loaded. It is X, unless the prologue quantises 16-bit floats: a loaded unit then gives
// one of the two parts of a unit of levels.
typedef Layer::Source Source;
constexpr int kSourceLanes = 16 / sizeof(Source), kParts = sizeof(Source) / sizeof(Layer::X);

struct alignas(16 / kParts) Part {
  u32 words[4 / kParts];

  // What lies outside the input.
  DEVICE static Part border() {
    Part part;
    UNROLL
    for (u32& word : part.words) word = u8(Layer::kZeroPoint) * 0x01010101u;
    return part;
  }
  DEVICE static Part* in(Unit* unit, int source_vector) {
    return reinterpret_cast<Part*>(unit) + source_vector % kParts;
  }
};

// Applies the Map that precedes a convolution to a unit on its way in. Its operands are fixed
// within a sample. Channels from `count` on are padding, and as floats become zero.
template <typename Fixed>
DEVICE Part with_prologue(const Layer& layer, const Unit& unit, const Fixed& fixed, int count) {
  constexpr int kWordLanes = 4 / sizeof(Layer::X);
  Part result;
  UNROLL
  for (int word = 0; word < 4 / kParts; ++word) {
    if (!Layer::kHasPrologue) {
      result.words[word] = unit.words[word];
      continue;
    }
    f32 values[4];
    UNROLL
    for (int i = 0; i < kWordLanes; ++i) {
      const int lane = kWordLanes * word + i;
      const f32 value =
          layer.input_value(kWordLanes == 1 ? float_of(unit.words[word])
                                            : unpack(Layer::Half(), unit.words[lane / 2], lane % 2),
                            fixed, lane);
      values[i] = !Layer::kRagged || kParts > 1 || lane < count ? value : 0;
    }
    result.words[word] = kWordLanes == 1   ? bits_of(values[0])
                         : kWordLanes == 2 ? pack(Layer::Half(), values[0], values[1])
                                           : pack_levels(Layer::X(), values);
  }
  return result;
}
