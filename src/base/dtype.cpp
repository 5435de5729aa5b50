#include "base/dtype.hpp"

#include <array>
#include <bit>
#include <cmath>

#include "base/type_facts.hpp"

namespace cuboid {
namespace {

enum class Kind : uint8_t { kFloat, kSigned, kUnsigned, kTruth };

struct TypeFacts {
  std::string_view name;
  std::string_view kernel_name;
  int64_t size_bytes;
  Kind kind;
  FloatCodec codec = {};
};

constexpr auto kTypes = std::to_array<TypeFacts>({
    {"float32", "f32", 4, Kind::kFloat},
    {"float16", "f16", 2, Kind::kFloat, {to_f16_bits, from_f16_bits}},
    {"bfloat16", "bf16", 2, Kind::kFloat, {to_bf16_bits, from_bf16_bits}},
    {"float64", "f64", 8, Kind::kFloat},
    {"int8", "i8", 1, Kind::kSigned},
    {"uint8", "u8", 1, Kind::kUnsigned},
    {"int16", "i16", 2, Kind::kSigned},
    {"uint16", "u16", 2, Kind::kUnsigned},
    {"int32", "i32", 4, Kind::kSigned},
    {"uint32", "u32", 4, Kind::kUnsigned},
    {"int64", "i64", 8, Kind::kSigned},
    {"uint64", "u64", 8, Kind::kUnsigned},
    {"bool", "bool", 1, Kind::kTruth},
});
static_assert(kTypes.size() == static_cast<size_t>(kLastType) + 1);

struct PrecisionFacts {
  std::string_view name;
  Arithmetic arithmetic;
};

constexpr auto kPrecisions = std::to_array<PrecisionFacts>({
    {"fp32", {}},
    {"tf32", {.tf32 = true}},
    {"fp16", {DType::kF16}},
    {"bf16", {DType::kBF16}},
    {"int8", {DType::kF16}},
});
static_assert(kPrecisions.size() == static_cast<size_t>(kLastPrecision) + 1);

// A damaged file may hold any number, which is then of no kind.
bool is_of_kind(DType type, Kind kind) {
  return type <= kLastType && kTypes[static_cast<size_t>(type)].kind == kind;
}

constexpr uint32_t kF32Infinity = 0x7f800000;
constexpr uint32_t kF16ExponentShift = (127 - 15) << 23;

// Drops the low `count` bits, rounding to nearest even.
uint32_t round_off(uint32_t bits, int count) {
  return (bits + ((1U << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

}  // namespace

int64_t size_bytes(DType type) { return kTypes.at(static_cast<size_t>(type)).size_bytes; }

bool is_float(DType type) { return is_of_kind(type, Kind::kFloat); }

bool is_half(DType type) { return is_float(type) && size_bytes(type) < 4; }

bool is_signed_integer(DType type) { return is_of_kind(type, Kind::kSigned); }

bool is_integer(DType type) { return is_signed_integer(type) || is_of_kind(type, Kind::kUnsigned); }

std::string_view name_of(DType type) { return kTypes.at(static_cast<size_t>(type)).name; }

std::string_view kernel_name_of(DType type) {
  return kTypes.at(static_cast<size_t>(type)).kernel_name;
}

const FloatCodec& codec_of(DType half) { return kTypes.at(static_cast<size_t>(half)).codec; }

// Rounds to odd first, so that the second rounding gives what one rounding would have.
uint16_t FloatCodec::narrow_double(double value) const {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return narrow(nearest);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (std::abs(nearest) > std::abs(value)) --bits;
  return narrow(std::bit_cast<float>(bits | 1));
}

std::string_view name_of(Precision precision) {
  return kPrecisions.at(static_cast<size_t>(precision)).name;
}

bool Arithmetic::is_reduced() const { return tf32 || is_half(operands); }

Arithmetic arithmetic_of(Precision precision) {
  return kPrecisions.at(static_cast<size_t>(precision)).arithmetic;
}

std::string_view name_of(const Arithmetic& arithmetic) {
  return arithmetic.tf32 ? "tf32" : name_of(arithmetic.operands);
}

uint16_t to_f16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude > kF32Infinity) return sign | 0x7e00;
  if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) return sign | 0x7c00;
  if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // A float32 near 0.5 has the spacing of float16's subnormals, so the addition rounds.
    const float shifted = std::bit_cast<float>(magnitude) + 0.5F;
    return sign | (std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(0.5F));
  }
  return sign | round_off(magnitude - kF16ExponentShift, 13);
}

uint16_t to_bf16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > kF32Infinity) return (bits >> 16) | 0x40;
  return round_off(bits, 16);
}

float from_f16_bits(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00) return std::bit_cast<float>(sign | kF32Infinity | (magnitude << 13));
  if (magnitude >= 0x400) {
    return std::bit_cast<float>(sign | ((magnitude << 13) + kF16ExponentShift));
  }
  const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
  return sign != 0 ? -subnormal : subnormal;
}

float from_bf16_bits(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace cuboid
