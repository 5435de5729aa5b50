// Highway compiles this once per instruction set, so its guard toggles.
#if defined(CUBOID_CPU_SIMD_LEVELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CUBOID_CPU_SIMD_LEVELS_INL
#undef CUBOID_CPU_SIMD_LEVELS_INL
#else
#define CUBOID_CPU_SIMD_LEVELS_INL
#endif

#include "cpu/simd/levels.hpp"
#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {

using Integers = hn::RebindToSigned<Floats>;
using IntegerVector = hn::Vec<Integers>;
using Levels = hn::Rebind<uint8_t, Floats>;

// Added to a small float, it leaves the nearest integer in the low bits, with ties to even.
constexpr float kRounder = 0x1.8p23F;

// These two touch only the first `count` levels, from 1 to kLanes.
HWY_INLINE Vector load_levels(const uint8_t* source, bool are_signed, int64_t count) {
  uint8_t lanes[kLanes];
  if (count < kLanes) {
    std::fill_n(lanes, kLanes, 0);
    source = std::copy_n(source, count, lanes) - count;
  }
  const auto bytes = hn::LoadU(Levels(), source);
  return hn::ConvertTo(
      Floats(), are_signed
                    ? hn::PromoteTo(Integers(), hn::BitCast(hn::RebindToSigned<Levels>(), bytes))
                    : hn::PromoteTo(Integers(), bytes));
}

// Each level is given with kRounder added.
HWY_INLINE void store_levels(Vector rounded, uint8_t* target, int64_t count) {
#if HWY_TARGET <= HWY_AVX3
  _mm512_mask_cvtepi32_storeu_epi8(target, hn::FirstN(Floats(), count).raw,
                                   hn::BitCast(Integers(), rounded).raw);
#else
  const auto bytes =
      hn::DemoteTo(Levels(), hn::And(hn::BitCast(Integers(), rounded), hn::Set(Integers(), 0xff)));
  if (count == kLanes) return hn::StoreU(bytes, Levels(), target);
  uint8_t lanes[kLanes];
  hn::StoreU(bytes, Levels(), lanes);
  std::copy_n(lanes, count, target);
#endif
}

struct QuantiserVector {
  Vector scale;
  Vector reciprocal;
  Vector least;
  Vector most;

  HWY_INLINE explicit QuantiserVector(const Quantiser& own)
      : scale(splat(own.scale)),
        reciprocal(splat(1 / own.scale)),
        least(splat((own.lowest - own.zero_point) * own.scale)),
        most(splat((own.highest - own.zero_point) * own.scale)) {}

  // The level less the zero point, plus kRounder.
  HWY_INLINE Vector rounded(Vector x) const {
    x = hn::Min(hn::Max(x, least), most);
#if HWY_NATIVE_FMA
    // One correction gives a division's quotient, and so its ties, in a fraction of its time.
    const Vector near = hn::Mul(x, reciprocal);
    return hn::Add(hn::MulAdd(hn::NegMulAdd(near, scale, x), reciprocal, near), splat(kRounder));
#else
    return hn::Add(hn::Div(x, scale), splat(kRounder));
#endif
  }
};

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
