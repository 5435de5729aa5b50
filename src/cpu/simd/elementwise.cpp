#include "cpu/simd/elementwise.hpp"

#include <array>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>
// These two must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace cuboid::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector truth(hn::Mask<Floats> mask) { return hn::IfThenElseZero(mask, splat(1)); }

// Highway's own is only for positive finite numbers.
HWY_INLINE Vector logarithm(Vector x) {
  const Vector special = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-HUGE_VALF),
                                        hn::IfThenElse(hn::Lt(x, splat(0)), splat(NAN), x));
  const auto is_ordinary = hn::And(hn::Gt(x, splat(0)), hn::Lt(x, splat(HUGE_VALF)));
  return hn::IfThenElse(is_ordinary, hn::Log(Floats(), x), special);
}

// The last factor undoes the rounding of 1 + x.
HWY_INLINE Vector logarithm_of_one_plus(Vector x) {
  const Vector sum = hn::Add(x, splat(1));
  const auto is_itself = hn::Or(hn::Eq(sum, splat(1)), hn::Eq(sum, splat(HUGE_VALF)));
  const Vector correction =
      hn::IfThenElse(hn::Gt(sum, splat(0)), hn::Div(x, hn::Sub(sum, splat(1))), splat(1));
  return hn::IfThenElse(is_itself, x, hn::Mul(logarithm(sum), correction));
}

HWY_INLINE Vector exponential_minus_one(Vector x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.3465F)), small_expm1(x),
                        hn::Sub(exponential(x), splat(1)));
}

HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector t = exponential_minus_one(hn::Mul(hn::Abs(x), splat(-2)));
  return hn::CopySign(hn::Div(t, hn::Add(t, splat(2))), x);
}

// Chebyshev interpolants of erf(x) / x on [0, 1] and of log(erfc(x)) on [1, 4], good to 2e-7.
HWY_INLINE Vector error_function(Vector x) {
  const Vector size = minimum(hn::Abs(x), splat(4));
  const Vector near =
      polynomial(hn::Mul(size, size), 7.87587508e-5F, -8.01686429e-4F, 5.18908742e-3F,
                 -2.6854212e-2F, 0.112835947F, -0.376126267F, 1.12837917F);
  const Vector far = polynomial(hn::Sub(size, splat(1)), 1.63715145e-6F, -3.29608318e-5F,
                                3.20239568e-4F, -2.05430096e-3F, 1.0077808e-2F, -4.15757404e-2F,
                                -0.843104742F, -2.6389677F, -1.84960551F);
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(1)), hn::Mul(size, near),
                                     hn::Sub(splat(1), exponential(far))),
                      x);
}

// By a minimax fit of the logarithm of the normal distribution's tail, good to 2e-7.
HWY_INLINE Vector gelu(Vector x) {
  const Vector size = hn::Min(hn::Abs(x), splat(10));
  const Vector log_tail = polynomial(size, 1.65404864e-5F, -4.77821518e-4F, 5.42285674e-3F,
                                     -3.67559953e-2F, -0.318183325F, -0.797896863F, -0.693147181F);
  return hn::NegMulAdd(size, exponential(log_tail), maximum(x, splat(0)));
}

// Its numerator carries a NaN, and 2^128 is infinite, so this exponential needs no special cases.
HWY_INLINE Vector swish(Vector x) {
  const Vector t = hn::Min(hn::Max(hn::Neg(x), splat(-30)), splat(89));
  const Vector rounder = splat(0x1.8p23F + 127);  // leaves the exponent's field in the low bits
  const Vector biased = hn::MulAdd(t, splat(1.44269504F), rounder);
  const Vector n = hn::Sub(biased, rounder);
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), t));
  const Vector power =
      hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), biased)));
  const Vector rest = polynomial(r, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F);
  return hn::Div(x, hn::MulAdd(rest, power, splat(1)));
}

template <VectorOp op>
HWY_INLINE Vector compute(Vector a, Vector b, Vector c) {
  using enum VectorOp;
  // clang-format off
  switch (op) {
    case kCopy: return a;
    case kNeg: return hn::Neg(a);
    case kAbs: return hn::Abs(a);
    case kSign: return hn::IfThenElse(hn::Gt(hn::Abs(a), splat(0)), hn::CopySign(splat(1), a), a);
    case kFloor: return hn::Floor(a);
    case kCeil: return hn::Ceil(a);
    case kRound: return hn::Round(a);
    case kTruncate: return hn::IfThenElseZero(hn::Ge(hn::Abs(a), splat(1)), hn::Trunc(a));
    case kSqrt: return hn::Sqrt(a);
    case kExp: return exponential(a);
    case kExpm1: return exponential_minus_one(a);
    case kLog: return logarithm(a);
    case kLog1p: return logarithm_of_one_plus(a);
    case kTanh: return hyperbolic_tangent(a);
    case kErf: return error_function(a);
    case kSigmoid: return hn::Div(splat(1), hn::Add(splat(1), exponential(hn::Neg(a))));
    case kSoftplus:
      return hn::Add(maximum(a, splat(0)), logarithm_of_one_plus(exponential(hn::Neg(hn::Abs(a)))));
    case kGelu: return gelu(a);
    case kSwish: return swish(a);
    case kAdd: return hn::Add(a, b);
    case kSub: return hn::Sub(a, b);
    case kMul: return hn::Mul(a, b);
    case kDiv: return hn::Div(a, b);
    case kMin: return minimum(a, b);
    case kMax: return maximum(a, b);
    case kEqual: return truth(hn::Eq(a, b));
    case kNotEqual: return truth(hn::Not(hn::Eq(a, b)));
    case kLess: return truth(hn::Lt(a, b));
    case kLessEqual: return truth(hn::Le(a, b));
    case kMulAdd: return hn::MulAdd(a, b, c);
    case kSelect: return hn::IfThenElse(hn::Eq(a, splat(0)), c, b);
  }
  // clang-format on
}

template <VectorOp op>
void apply_op(const float* a, const float* b, const float* c, float* result, int64_t count) {
  constexpr bool kReadsB = op >= VectorOp::kAdd;
  constexpr bool kReadsC = op >= VectorOp::kMulAdd;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vector x = load(a + i);
    store(compute<op>(x, kReadsB ? load(b + i) : x, kReadsC ? load(c + i) : x), result + i);
  }
  if (const int64_t rest = count - i; rest > 0) {
    const Vector x = load_first(a + i, rest);
    store_first(compute<op>(x, kReadsB ? load_first(b + i, rest) : x,
                            kReadsC ? load_first(c + i, rest) : x),
                result + i, rest);
  }
}

using Loop = void (*)(const float*, const float*, const float*, float*, int64_t);

template <size_t... kOps>
constexpr std::array<Loop, sizeof...(kOps)> loops(std::index_sequence<kOps...> /*ops*/) {
  return {apply_op<static_cast<VectorOp>(kOps)>...};
}

}  // namespace

void apply_any(VectorOp op, const float* a, const float* b, const float* c, float* result,
               int64_t count) {
  static constexpr auto kLoops =
      loops(std::make_index_sequence<static_cast<size_t>(VectorOp::kSelect) + 1>());
  kLoops[static_cast<size_t>(op)](a, b, c, result, count);
}

}  // namespace cuboid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cuboid::cpu::simd {

HWY_EXPORT(apply_any);

void apply(VectorOp op, const float* a, const float* b, const float* c, float* result,
           int64_t count) {
  HWY_DYNAMIC_DISPATCH(apply_any)(op, a, b, c, result, count);
}

}  // namespace cuboid::cpu::simd
#endif
