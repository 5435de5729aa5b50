#pragma once

#include <cstdint>

// Between floats and 8-bit levels.
namespace cuboid::cpu::simd {

// clamp(round(x / scale) + zero_point, lowest, highest)
struct Quantiser {
  float scale = 1;
  float zero_point = 0;
  float lowest = 0;
  float highest = 0;
  bool dequantises = false;  // then gives (that - zero_point) * scale
};

// (level - zero_point) * scale
struct Dequantiser {
  float zero_point = 0;
  float scale = 1;
  bool are_signed = false;
};
void dequantise(const Dequantiser& dequantiser, const uint8_t* levels, float* result,
                int64_t count);

// The table has 256 entries. The result may be `levels`.
void look_up(const uint8_t* table, const uint8_t* levels, uint8_t* result, int64_t count);

// As floats, with the level 0 for NaN. The result may be `x`.
void quantise(const Quantiser& quantiser, const float* x, float* result, int64_t count);

void widen_levels(const uint8_t* levels, bool are_signed, float* result, int64_t count);
void narrow_levels(const float* levels, uint8_t* result, int64_t count);  // signed or not

// Each of `maxima` becomes the greater of itself and its level.
void raise_levels(const uint8_t* levels, bool are_signed, uint8_t* maxima, int64_t count);

}  // namespace cuboid::cpu::simd
