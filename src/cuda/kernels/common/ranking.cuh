#pragma once

// Whether a is strictly larger than b, where NaN is larger than any number.
template <typename T>
DEVICE bool exceeds(T a, T b) {
  return a > b || (a != a && b == b);
}
