#pragma once

// The scalar ops of a Map, named and defined as in ir/expr.hpp. The templates are for integers and
// bool, which wrap around; floats have overloads.

template <typename T>
struct Limits {
  static constexpr bool kSigned = T(-1) < T(0);
  DEVICE static T highest() { return T(~u64(0) >> (64 - 8 * sizeof(T) + kSigned)); }
  DEVICE static T lowest() { return kSigned ? T(-i64(highest()) - 1) : T(0); }
};
template <>
struct Limits<f32> {
  DEVICE static f32 highest() { return float_of(0x7f800000u); }
  DEVICE static f32 lowest() { return -highest(); }
};
template <>
struct Limits<f64> {
  DEVICE static f64 highest() { return Limits<f32>::highest(); }
  DEVICE static f64 lowest() { return -highest(); }
};

// The infinities and NaN have no literal.
DEVICE f32 infinity() { return Limits<f32>::highest(); }
DEVICE f32 not_a_number() { return float_of(0x7fffffffu); }

template <typename To, typename From>
DEVICE To saturating_cast(From x) {
  if (x != x) return 0;
  if (x >= From(Limits<To>::highest())) return Limits<To>::highest();
  return x <= From(Limits<To>::lowest()) ? Limits<To>::lowest() : To(x);
}

template <typename Half>
DEVICE f32 rounded_to(f32 x) {
  return unpack(Half(), pack(Half(), x, 0), 0);
}

// clang-format off
template <typename T> DEVICE T op_neg(T x) { return T(u64(0) - u64(x)); }
template <typename T> DEVICE T op_abs(T x) { return x < T(0) ? op_neg(x) : x; }
template <typename T> DEVICE T op_sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; }
template <typename T> DEVICE bool op_is_nan(T x) { return x != x; }
template <typename T> DEVICE T op_not(T x) { return T(~x); }
DEVICE bool op_not(bool x) { return !x; }
template <typename T> DEVICE T op_add(T a, T b) { return T(u64(a) + u64(b)); }
template <typename T> DEVICE T op_sub(T a, T b) { return T(u64(a) - u64(b)); }
template <typename T> DEVICE T op_mul(T a, T b) { return T(u64(a) * u64(b)); }
template <typename T> DEVICE T op_min(T a, T b) { return a < b || a != a ? a : b; }
template <typename T> DEVICE T op_max(T a, T b) { return a > b || a != a ? a : b; }
DEVICE f32 op_min(f32 a, f32 b) { return -max_or_nan(-a, -b); }
DEVICE f32 op_max(f32 a, f32 b) { return max_or_nan(a, b); }
template <typename T> DEVICE bool op_equal(T a, T b) { return a == b; }
template <typename T> DEVICE bool op_less(T a, T b) { return a < b; }
template <typename T> DEVICE bool op_less_equal(T a, T b) { return a <= b; }
template <typename T> DEVICE T op_and(T a, T b) { return T(a & b); }
template <typename T> DEVICE T op_or(T a, T b) { return T(a | b); }
template <typename T> DEVICE T op_xor(T a, T b) { return T(a ^ b); }
template <typename T> DEVICE T op_select(bool which, T a, T b) { return which ? a : b; }
// clang-format on

template <typename T>
DEVICE bool is_minus_one(T x) {
  return Limits<T>::kSigned && x == T(-1);
}
template <typename T>
DEVICE T op_div(T a, T b) {
  return b == T(0) ? T(0) : is_minus_one(b) ? op_neg(a) : T(a / b);
}
template <typename T>
DEVICE T op_remainder(T a, T b) {
  return b == T(0) || is_minus_one(b) ? T(0) : T(a % b);
}
template <typename T>
DEVICE T op_pow(T base, T exponent) {
  if (exponent < T(0) && base != T(1) && !is_minus_one(base)) return T(0);
  T result = 1;
  for (u64 bits = u64(exponent); bits != 0; bits >>= 1, base = op_mul(base, base)) {
    if (bits & 1) result = op_mul(result, base);
  }
  return result;
}
template <typename T>
DEVICE T op_shift_left(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(u64(x) << count) : T(0);
}
template <typename T>
DEVICE T op_shift_right(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(x >> count) : x < T(0) ? T(-1) : T(0);
}

#define CUBOID_UNARY(name, function)                     \
  DEVICE f32 op_##name(f32 x) { return function##f(x); } \
  DEVICE f64 op_##name(f64 x) { return function(x); }
CUBOID_UNARY(abs, fabs)
CUBOID_UNARY(floor, floor)
CUBOID_UNARY(ceil, ceil)
CUBOID_UNARY(round, rint)
CUBOID_UNARY(sqrt, sqrt)
CUBOID_UNARY(exp, exp)
CUBOID_UNARY(expm1, expm1)
CUBOID_UNARY(log, log)
CUBOID_UNARY(log1p, log1p)
CUBOID_UNARY(sin, sin)
CUBOID_UNARY(cos, cos)
CUBOID_UNARY(tan, tan)
CUBOID_UNARY(asin, asin)
CUBOID_UNARY(acos, acos)
CUBOID_UNARY(atan, atan)
CUBOID_UNARY(sinh, sinh)
CUBOID_UNARY(cosh, cosh)
CUBOID_UNARY(tanh, tanh)
CUBOID_UNARY(asinh, asinh)
CUBOID_UNARY(acosh, acosh)
CUBOID_UNARY(atanh, atanh)
CUBOID_UNARY(erf, erf)

// clang-format off
#define CUBOID_FLOAT_OPS(T, suffix)                                                   \
  DEVICE T op_neg(T x) { return -x; }                                                 \
  DEVICE T op_add(T a, T b) { return a + b; }                                         \
  DEVICE T op_sub(T a, T b) { return a - b; }                                         \
  DEVICE T op_mul(T a, T b) { return a * b; }                                         \
  DEVICE T op_div(T a, T b) { return a / b; }                                         \
  DEVICE T op_remainder(T a, T b) { return fmod##suffix(a, b); }                      \
  DEVICE T op_pow(T a, T b) { return b == 2 ? a * a : pow##suffix(a, b); }            \
  DEVICE T op_sigmoid(T x) { return 1 / (1 + op_exp(-x)); }                           \
  DEVICE T op_softplus(T x) { return op_max(x, T(0)) + op_log1p(op_exp(-op_abs(x))); }
// clang-format on
CUBOID_FLOAT_OPS(f32, f)
CUBOID_FLOAT_OPS(f64, )

template <typename T>
DEVICE T op_mod(T a, T b) {
  const T remainder = op_remainder(a, b);
  return remainder != T(0) && (remainder < T(0)) != (b < T(0)) ? T(remainder + b) : remainder;
}

// Good to a few units in the last place of a float32, which a 16-bit result cannot show.
DEVICE f32 fast_sigmoid(f32 x) { return fast_reciprocal(1 + fast_exp2(-1.44269504f * x)); }
DEVICE f32 fast_div(f32 a, f32 b) { return a * fast_reciprocal(b); }

// Within 1e-6, by a minimax fit of log2(erfc(x)) / x.
DEVICE f32 fast_erf(f32 x) {
  const f32 a = op_abs(x);
  const f32 slope =
      (((-0.0029441918f * a + 0.029590157f) * a - 0.14866575f) * a - 0.91850932f) * a - 1.627889f;
  return float_of(bits_of(1 - fast_exp2(slope * a)) | (bits_of(x) & 0x80000000u));
}

// max(x, 0) - |x| * erfc(|x| / sqrt(2)) / 2, by the same fit.
DEVICE f32 fast_gelu(f32 x) {
  const f32 a = op_min(op_abs(x), 16.0f);
  const f32 slope =
      (((-0.0005204645f * a + 0.0073975393f) * a - 0.05256128f) * a - 0.45925466f) * a - 1.1510914f;
  return op_max(x, 0.0f) - a * fast_exp2(slope * a - 1);
}
