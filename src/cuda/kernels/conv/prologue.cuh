#pragma once

// Layer: Half, X, kRagged, input_value.

// Applies the Map that precedes a convolution to a unit on its way in. Its operands are fixed
// within a sample. Channels from `count` on are padding, and become zero.
template <typename Fixed>
DEVICE Unit with_prologue(const Layer& layer, const Unit& unit, const Fixed& fixed, int count) {
  Unit result;
  UNROLL
  for (int word = 0; word < 4; ++word) {
    if (IsSame<Layer::X, f32>::value) {
      const f32 value = layer.input_value(float_of(unit.words[word]), fixed, word);
      result.words[word] = !Layer::kRagged || word < count ? bits_of(value) : 0;
      continue;
    }
    f32 pair[2];
    UNROLL
    for (int half = 0; half < 2; ++half) {
      const int lane = 2 * word + half;
      const f32 value =
          layer.input_value(unpack(Layer::Half(), unit.words[word], half), fixed, lane);
      pair[half] = !Layer::kRagged || lane < count ? value : 0;
    }
    result.words[word] = pack(Layer::Half(), pair[0], pair[1]);
  }
  return result;
}
