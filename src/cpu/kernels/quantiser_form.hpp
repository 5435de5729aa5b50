#pragma once

#include <optional>
#include <span>

#include "cpu/simd/levels.hpp"
#include "ir/expr.hpp"

namespace cuboid::cpu {

// The instructions into which a Quantize to 8 bits, with one scale, decomposes.
struct QuantiserForm {
  int argument = 0;
  simd::Quantiser quantiser;
};

// `index` is the last of them, or of a Dequantize that undoes their scale and zero point.
std::optional<QuantiserForm> match_quantiser(std::span<const Instruction> code, int index);

// (levels - zero_point) * scale, of 8-bit levels.
struct DequantiserForm {
  int levels = 0;
  float zero_point = 0;
  float scale = 1;
};
std::optional<DequantiserForm> match_dequantiser(std::span<const Instruction> code, int index);

// If the float32 instruction at `index` is `op` of something and a constant, that constant; `index`
// then becomes the other argument's.
std::optional<float> peel(std::span<const Instruction> code, int& index, ScalarOp op);

}  // namespace cuboid::cpu
