#pragma once

#include <cstdint>

#include "base/error.hpp"

namespace cuboid {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("the size {} + {} overflows 64 bits", a, b);
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("the size {} x {} overflows 64 bits", a, b);
  return product;
}

// Both take a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a / b) + (a % b != 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace cuboid
