#pragma once

// What every kernel starts with. This file, and all that the portable kernels include, is C++14.
#include "common/ptx.cuh"

template <typename T>
DEVICE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}
template <typename T>
DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

// Of numbers that are not negative. A 64-bit division is slow, and rarely needed.
DEVICE int divide(int a, int b) { return u32(a) / u32(b); }
DEVICE i64 divide(i64 a, i64 b) { return u64(a | b) >> 32 == 0 ? i64(u32(a) / u32(b)) : a / b; }

// Returns index % extent, and leaves index / extent.
template <typename I, typename E>
DEVICE E take(I& index, E extent) {
  const I quotient = divide(index, I(extent));
  const E remainder = E(index - quotient * extent);
  index = quotient;
  return remainder;
}

DEVICE bool is_within(int position, int extent) { return u32(position) < u32(extent); }

// By way of the bits of 2^23 + level, since converting a byte runs at an eighth of an addition's
// rate.
template <typename T>
DEVICE f32 unpack(Level<T>, u32 word, int byte) {
  constexpr bool kSigned = IsSame<T, i8>::value;
  const u32 biased =
      permuted_bytes(kSigned ? word ^ 0x80808080u : word, 0x4b000000u, 0x7440 + byte);
  return float_of(biased) - (kSigned ? 8388736.f : 8388608.f);
}
template <typename T>
DEVICE u32 pack(Level<T>, f32 first, f32 second) {
  const f32 values[4] = {first, second};
  return pack_levels(T(), values);
}

// The type that arithmetic on a stored T is done in. One with `bits` is a narrow float.
template <typename T, typename = void>
struct Widened {
  typedef T Type;
  DEVICE static T from(T value) { return value; }
};
template <typename T>
struct Widened<T, decltype(void(sizeof(T::bits)))> {
  typedef f32 Type;
  DEVICE static f32 from(T value) { return unpack(value, value.bits, 0); }
};
template <typename T>
using Wide = typename Widened<T>::Type;

template <typename T>
DEVICE Wide<T> widen(T value) {
  return Widened<T>::from(value);
}

template <typename T>
DEVICE void put(T& target, T value) {
  target = value;
}
template <typename T, typename = decltype(T::bits)>
DEVICE void put(T& target, f32 value) {
  target.bits = decltype(T::bits)(pack(T(), value, 0));
}

// N neighbouring elements that move as one.
template <typename T, int N,
          bool kPacked = !IsSame<T, Wide<T>>::value && sizeof(T) <= 2 && sizeof(T) * N >= 4>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T lanes[N];

  DEVICE Wide<T> operator[](int lane) const { return widen(lanes[lane]); }
  DEVICE void assign(const Wide<T>* values) {
    UNROLL
    for (int i = 0; i < N; ++i) put(lanes[i], values[i]);
  }
};

template <typename T, int N>
struct alignas(2 * N) Vector<T, N, true> {
  u32 words[N / 2];

  DEVICE f32 operator[](int lane) const { return unpack(T(), words[lane / 2], lane % 2); }
  DEVICE void assign(const f32* values) {
    UNROLL
    for (int i = 0; i < N / 2; ++i) words[i] = pack(T(), values[2 * i], values[2 * i + 1]);
  }
};

template <typename T, int N>
struct alignas(N) Vector<Level<T>, N, true> {
  u32 words[N / 4];

  DEVICE f32 operator[](int lane) const { return unpack(Level<T>(), words[lane / 4], lane % 4); }
  DEVICE void assign(const f32* values) {
    UNROLL
    for (int i = 0; i < N / 4; ++i) words[i] = pack_levels(T(), values + 4 * i);
  }
};

template <typename T>
DEVICE Level<T>* as_levels(T* pointer) {
  return reinterpret_cast<Level<T>*>(pointer);
}
template <typename T>
DEVICE const Level<T>* as_levels(const T* pointer) {
  return reinterpret_cast<const Level<T>*>(pointer);
}

template <int N, typename T>
DEVICE Vector<T, N> load_vector(const T* source) {
  return *reinterpret_cast<const Vector<T, N>*>(source);
}

// Lanes from `count` on are not read, and come back as zero.
template <int N, typename T, typename I, typename C>
DEVICE Vector<Wide<T>, N> load_strided(const T* source, I stride, C count) {
  Vector<Wide<T>, N> result;
  UNROLL
  for (int i = 0; i < N; ++i) result.lanes[i] = i < count ? widen(source[i * stride]) : Wide<T>(0);
  return result;
}

template <int N, typename T, typename C>
DEVICE Vector<Wide<T>, N> load_vector_or_tail(const T* source, C count) {
  if (count < N) return load_strided<N>(source, 1, count);
  const Vector<T, N> stored = load_vector<N>(source);
  Vector<Wide<T>, N> result;
  UNROLL
  for (int i = 0; i < N; ++i) result.lanes[i] = stored[i];
  return result;
}

template <int N, typename T>
DEVICE void store_vector(T* target, const Wide<T>* values) {
  Vector<T, N> vector;
  vector.assign(values);
  *reinterpret_cast<Vector<T, N>*>(target) = vector;
}

template <int N, typename T, typename I, typename C>
DEVICE void store_strided(T* target, const Wide<T>* values, I stride, C count) {
  UNROLL
  for (int i = 0; i < N; ++i) {
    if (i < count) put(target[i * stride], values[i]);
  }
}

template <int N, typename T, typename C>
DEVICE void store_vector_or_tail(T* target, const Wide<T>* values, C count) {
  if (count < N) return store_strided<N>(target, values, 1, count);
  store_vector<N>(target, values);
}

// Any plain value, from the lane whose index differs by the bits `lanes`.
template <typename T>
DEVICE T shuffled(T value, int lanes) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  UNROLL
  for (u32& word : words) word = shuffle_xor(word, lanes);
  memcpy(&value, words, sizeof(T));
  return value;
}

// A sum and a sum of squares.
template <typename T>
struct alignas(2 * sizeof(T)) Sums {
  T plain;
  T squares;

  DEVICE void add(T value) {
    plain += value;
    squares += value * value;
  }
  template <typename U>
  DEVICE void add(const Sums<U>& other) {
    plain += other.plain;
    squares += other.squares;
  }
};

#include "common/scalar.cuh"
