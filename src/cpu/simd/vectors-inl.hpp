// Highway compiles this once per instruction set, so its guard toggles.
#if defined(CUBOID_CPU_SIMD_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CUBOID_CPU_SIMD_VECTORS_INL
#undef CUBOID_CPU_SIMD_VECTORS_INL
#else
#define CUBOID_CPU_SIMD_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

// Arrays of vectors stay in registers only when their loops are unrolled.
#undef CUBOID_UNROLLED
#define CUBOID_UNROLLED _Pragma("GCC unroll 24")

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());  // exact: no scalable target is compiled
// Six rows of this many vectors fill 24 of 32 registers, or 12 of 16.
constexpr int kTileVectors = HWY_ARCH_ARM_A64 || kLanes == 16 ? 4 : 2;

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const float* source) { return hn::LoadU(Floats(), source); }
HWY_INLINE void store(Vector value, float* target) { hn::StoreU(value, Floats(), target); }

// Keeps a loaded vector in a register, where the compiler would load it again for each use.
HWY_INLINE Vector held(Vector value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(value.raw));
#endif
  return value;
}

// Into the L2 cache. Any address will do.
HWY_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

// Touches only the first `count` floats, from 1 to kLanes. The other lanes load as zeros.
HWY_INLINE Vector load_first(const float* source, int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if (count == kLanes) return load(source);
  float lanes[kLanes] = {};
  std::copy_n(source, count, lanes);
  return load(lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), source);
#endif
}

// Likewise for the floats from `begin` up to `end`.
HWY_INLINE Vector load_between(const float* source, int64_t begin, int64_t end) {
#if HWY_MEM_OPS_MIGHT_FAULT
  if (end - begin == kLanes) return load(source);
  float lanes[kLanes] = {};
  std::copy(source + begin, source + end, lanes + begin);
  return load(lanes);
#else
  return hn::MaskedLoad(hn::AndNot(hn::FirstN(Floats(), begin), hn::FirstN(Floats(), end)),
                        Floats(), source);
#endif
}

HWY_INLINE void store_first(Vector value, float* target, int64_t count) {
  if (count == kLanes) return store(value, target);
#if HWY_MEM_OPS_MIGHT_FAULT
  float lanes[kLanes];
  store(value, lanes);
  std::copy_n(lanes, count, target);
#else
  hn::BlendedStore(value, hn::FirstN(Floats(), count), Floats(), target);
#endif
}

HWY_INLINE Vector keep_first(Vector value, int64_t count, Vector others) {
  return hn::IfThenElse(hn::FirstN(Floats(), count), value, others);
}

// NaN wins, which the processor's own instructions do not promise.
HWY_INLINE Vector maximum(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

HWY_INLINE Vector minimum(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

#if HWY_TARGET != HWY_SCALAR
// Two neighbouring lanes of 32 bits, again and again.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> splat_pair(Tag tag, const void* pair) {
  uint64_t bits = 0;
  std::memcpy(&bits, pair, sizeof bits);
  return hn::BitCast(tag, hn::Set(hn::Repartition<uint64_t, Tag>(), bits));
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> sums_of_pairs(Tag tag, hn::Vec<Tag> low, hn::Vec<Tag> high) {
  return hn::Add(hn::ConcatEven(tag, high, low), hn::ConcatOdd(tag, high, low));
}
#else  // one lane has no pairs, so these are never run
HWY_INLINE Vector splat_pair(Floats /*tag*/, const void* /*pair*/) { return splat(0); }
HWY_INLINE Vector sums_of_pairs(Floats /*tag*/, Vector low, Vector /*high*/) { return low; }
#endif

HWY_INLINE float sum_of_lanes(Vector value) { return hn::GetLane(hn::SumOfLanes(Floats(), value)); }

// Coefficients from the highest power down.
template <typename... Lower>
HWY_INLINE Vector polynomial(Vector x, float highest, Lower... lower) {
  Vector sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(lower))), ...);
  return sum;
}

HWY_INLINE Vector power_of_two(Vector exponent) {
  const hn::RebindToSigned<Floats> integers;
  const auto biased = hn::Add(hn::ConvertTo(integers, exponent), hn::Set(integers, 127));
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(biased));
}

// exp(r) - 1 for |r| up to ln(2) / 2, by Taylor's series.
HWY_INLINE Vector small_expm1(Vector r) {
  const Vector tail = polynomial(r, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F);
  return hn::MulAdd(hn::Mul(r, r), tail, r);
}

// Gives 0 in place of subnormal numbers, each of which costs a processor over 100 cycles.
HWY_INLINE Vector exponential(Vector x) {
  const Vector lowest = splat(-87.3F);
  const Vector clamped = hn::Min(hn::Max(x, lowest), splat(89));
  const Vector n = hn::Round(hn::Mul(clamped, splat(1.44269504F)));
  // ln(2) in two parts, the first of which multiplies exactly.
  Vector r = hn::MulAdd(n, splat(-0.693359375F), clamped);
  r = hn::MulAdd(n, splat(2.12194440e-4F), r);
  // 2^128 is not a float, though many results with that n are.
  const Vector first = hn::Min(n, splat(127));
  Vector result = hn::Mul(hn::Add(small_expm1(r), splat(1)), power_of_two(first));
  result = hn::IfThenElse(hn::Gt(n, first), hn::Add(result, result), result);
  return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenZeroElse(hn::Lt(x, lowest), result));
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
