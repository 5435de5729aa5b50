#pragma once

template <typename T>
DEVICE T cubic_weight(T distance, T a) {
  const T x = op_abs(distance);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : T(0);
}
