#pragma once

// NVRTC has no standard headers, so the kernels name their own types.
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// A narrow float is its `bits`, with an unpack() and a pack() in ptx.cuh.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

// An i8 or u8 that is read and written as a float32, which rounds and saturates on its way in.
template <typename T>
struct Level {
  T bits;
};

struct alignas(128) TensorMap {
  u64 opaque[16];
};

// What one thread moves at once.
struct alignas(16) Unit {
  u32 words[4];
};

template <typename A, typename B>
struct IsSame {
  static constexpr bool value = false;
};
template <typename A>
struct IsSame<A, A> {
  static constexpr bool value = true;
};
