#include "cpu/simd/levels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/levels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/levels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

// Calls work(first, lanes) for each vector of `count` elements.
template <typename Work>
HWY_INLINE void for_each_vector(int64_t count, const Work& work) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) work(i, kLanes);
  if (i < count) work(i, count - i);
}

template <typename Level>
void raise_all(const Level* levels, Level* maxima, int64_t count) {
  const hn::ScalableTag<Level> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (int64_t i = 0; i < count && count < lanes; ++i) maxima[i] = std::max(maxima[i], levels[i]);
  for (int64_t i = 0; i < count && count >= lanes; i += lanes) {
    const int64_t at = std::min(i, count - lanes);  // the last vector overlaps
    hn::StoreU(hn::Max(hn::LoadU(tag, maxima + at), hn::LoadU(tag, levels + at)), tag, maxima + at);
  }
}

#if HWY_TARGET != HWY_SCALAR
using Bytes = hn::ScalableTag<uint8_t>;

// A shuffle takes 16 entries, so the upper bits choose among several.
template <int kEntries>
HWY_INLINE hn::Vec<Bytes> entries_of(const uint8_t* table, hn::Vec<Bytes> levels,
                                     hn::Vec<Bytes> lower_bits) {
  if constexpr (kEntries == 16) {
    return hn::TableLookupBytes(hn::LoadDup128(Bytes(), table), lower_bits);
  } else {
    return hn::IfThenElse(hn::TestBit(levels, hn::Set(Bytes(), kEntries / 2)),
                          entries_of<kEntries / 2>(table + (kEntries / 2), levels, lower_bits),
                          entries_of<kEntries / 2>(table, levels, lower_bits));
  }
}
#endif

}  // namespace

void look_up_any(const uint8_t* table, const uint8_t* levels, uint8_t* result, int64_t count) {
  int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  HWY_ALIGN uint8_t own[256];
  std::copy_n(table, 256, own);
  for (constexpr int64_t kBytes = 4 * kLanes; i + kBytes <= count; i += kBytes) {
    const auto x = hn::LoadU(Bytes(), levels + i);
    hn::StoreU(entries_of<256>(own, x, hn::And(x, hn::Set(Bytes(), 15))), Bytes(), result + i);
  }
#endif
  for (; i < count; ++i) result[i] = table[levels[i]];
}

void dequantise_any(const Dequantiser& dequantiser, const uint8_t* levels, float* result,
                    int64_t count) {
  const Vector zero_point = splat(dequantiser.zero_point), scale = splat(dequantiser.scale);
  const bool are_signed = dequantiser.are_signed;
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    store_first(hn::Mul(hn::Sub(load_levels(levels + i, are_signed, lanes), zero_point), scale),
                result + i, lanes);
  });
}

void raise_levels_any(const uint8_t* levels, bool are_signed, uint8_t* maxima, int64_t count) {
  if (!are_signed) return raise_all(levels, maxima, count);
  raise_all(reinterpret_cast<const int8_t*>(levels), reinterpret_cast<int8_t*>(maxima), count);
}

void quantise_any(const Quantiser& quantiser, const float* x, float* result, int64_t count) {
  const QuantiserVector own(quantiser);
  const Vector of_nan = splat(kRounder - quantiser.zero_point);
  const Vector offset = quantiser.dequantises ? splat(kRounder) : of_nan;
  const Vector factor = splat(quantiser.dequantises ? quantiser.scale : 1);
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vector value = lanes == kLanes ? load(x + i) : load_first(x + i, lanes);
    const Vector rounded = hn::IfThenElse(hn::IsNaN(value), of_nan, own.rounded(value));
    store_first(hn::Mul(hn::Sub(rounded, offset), factor), result + i, lanes);
  });
}

void widen_levels_any(const uint8_t* levels, bool are_signed, float* result, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    store_first(load_levels(levels + i, are_signed, lanes), result + i, lanes);
  });
}

void narrow_levels_any(const float* levels, uint8_t* result, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vector value = lanes == kLanes ? load(levels + i) : load_first(levels + i, lanes);
    store_levels(hn::Add(value, splat(kRounder)), result + i, lanes);
  });
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(quantise_any);
HWY_EXPORT(widen_levels_any);
HWY_EXPORT(narrow_levels_any);
HWY_EXPORT(raise_levels_any);
HWY_EXPORT(look_up_any);
HWY_EXPORT(dequantise_any);

void look_up(const uint8_t* table, const uint8_t* levels, uint8_t* result, int64_t count) {
  HWY_DYNAMIC_DISPATCH(look_up_any)(table, levels, result, count);
}
void dequantise(const Dequantiser& dequantiser, const uint8_t* levels, float* result,
                int64_t count) {
  HWY_DYNAMIC_DISPATCH(dequantise_any)(dequantiser, levels, result, count);
}
void quantise(const Quantiser& quantiser, const float* x, float* result, int64_t count) {
  HWY_DYNAMIC_DISPATCH(quantise_any)(quantiser, x, result, count);
}
void widen_levels(const uint8_t* levels, bool are_signed, float* result, int64_t count) {
  HWY_DYNAMIC_DISPATCH(widen_levels_any)(levels, are_signed, result, count);
}
void narrow_levels(const float* levels, uint8_t* result, int64_t count) {
  HWY_DYNAMIC_DISPATCH(narrow_levels_any)(levels, result, count);
}
void raise_levels(const uint8_t* levels, bool are_signed, uint8_t* maxima, int64_t count) {
  HWY_DYNAMIC_DISPATCH(raise_levels_any)(levels, are_signed, maxima, count);
}

}  // namespace cuboid::cpu::simd
#endif
