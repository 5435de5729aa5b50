#pragma once

#include <cstdint>
#include <string_view>

namespace cuboid {

// Engine files store these numbers: append only.
enum class DType : uint8_t {
  kF32,
  kF16,
  kBF16,
  kF64,
  kI8,
  kU8,
  kI16,
  kU16,
  kI32,
  kU32,
  kI64,
  kU64,
  kBool,  // one byte, 0 or 1
};
constexpr DType kLastType = DType::kBool;

// The arithmetic asked of a GPU for floating-point layers. Engine files store these numbers.
// Under kInt8, layers with scales multiply integers, and the others compute as under kFp16.
enum class Precision : uint8_t { kFp32, kTf32, kFp16, kBf16, kInt8 };
constexpr Precision kLastPrecision = Precision::kInt8;

// How a layer multiplies. It sums in float32, or in the operands' type if that is no narrower.
struct Arithmetic {
  DType operands = DType::kF32;
  bool tf32 = false;  // float32 operands lose their last 13 bits

  bool is_reduced() const;
  bool operator==(const Arithmetic&) const = default;
};
Arithmetic arithmetic_of(Precision precision);  // of a float32 layer

int64_t size_bytes(DType type);
bool is_float(DType type);
bool is_half(DType type);  // a float of 16 bits
bool is_signed_integer(DType type);
bool is_integer(DType type);                    // bool is not one
std::string_view name_of(DType type);           // NumPy's names: "float32", "uint8", "bool"
std::string_view name_of(Precision precision);  // "fp32", "tf32", "fp16", "bf16", "int8"
std::string_view name_of(const Arithmetic& arithmetic);  // "tf32", or the type's

// Narrowing rounds to nearest, ties to even.
uint16_t to_f16_bits(float value);
uint16_t to_bf16_bits(float value);
float from_f16_bits(uint16_t bits);
float from_bf16_bits(uint16_t bits);

}  // namespace cuboid
