// Highway compiles this once per instruction set, so its guard toggles.
#if defined(CUBOID_CPU_SIMD_AFFINE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef CUBOID_CPU_SIMD_AFFINE_INL
#undef CUBOID_CPU_SIMD_AFFINE_INL
#else
#define CUBOID_CPU_SIMD_AFFINE_INL
#endif

#include "cpu/simd/products.hpp"
#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {

// An Affine at one vector of channels. NaN stays NaN.
struct AffineVector {
  Vector scale;
  Vector shift;
  Vector slope;

  HWY_INLINE AffineVector(const Affine& affine, int64_t channel, int64_t lanes)
      : scale(splat(1)), shift(splat(0)), slope(splat(affine.slope)) {
    if (affine.scale != nullptr) scale = load_first(affine.scale + channel, lanes);
    for (const float* each : affine.shifts) {
      if (each != nullptr) shift = hn::Add(shift, load_first(each + channel, lanes));
    }
  }

  HWY_INLINE Vector shifted(Vector x) const { return hn::MulAdd(x, scale, shift); }

  HWY_INLINE Vector activated(Vector x, Affine::Activation activation) const {
    if (activation == Affine::Activation::kNone) return x;
    const auto is_negative = hn::Lt(x, splat(0));
    if (activation == Affine::Activation::kRelu) return hn::IfThenZeroElse(is_negative, x);
    return hn::IfThenElse(is_negative, hn::Mul(x, slope), x);
  }
};

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
