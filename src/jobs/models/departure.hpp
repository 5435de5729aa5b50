#pragma once

#include "base/tensor.hpp"

namespace cuboid {

// How far a tensor is from what it should be.
struct Departure {
  double error =
      0;  // the norm of the difference over the expected norm; for integers, the share that differ
  double largest = 0;      // of the finite expected magnitudes
  bool overflows = false;  // it is infinite or NaN where it should not be

  bool exceeds(double tolerance) const { return overflows || !(error <= tolerance); }
};

Departure departure(const Tensor& actual, const Tensor& expected);

}  // namespace cuboid
