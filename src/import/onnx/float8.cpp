#include "import/onnx/float8.hpp"

#include <algorithm>
#include <cmath>

#include "import/common/activations.hpp"

namespace cuboid::importer::onnx {

double Float8::decode(uint8_t bits) const {
  if (bits == 0x80 && !has_negative_zero) return NAN;
  const int exponent = (bits & 0x7f) >> mantissa_bits;
  const int fraction = bits & ((1 << mantissa_bits) - 1);
  double magnitude = std::ldexp(fraction + (exponent > 0 ? 1 << mantissa_bits : 0),
                                std::max(exponent, 1) - bias - mantissa_bits);
  if (magnitude > largest) magnitude = has_infinity && fraction == 0 ? INFINITY : NAN;
  return bits >= 0x80 ? -magnitude : magnitude;
}

Scalar Float8::nearest(Scalar x, bool saturates) const {
  if (saturates) x = clamp(x, -largest, largest);
  // A binary search for the power of two under |x|, since no device promises an exact logarithm.
  const Scalar magnitude = abs(x);
  Scalar power = x.number(std::ldexp(1, 1 - bias));
  for (int doublings = 1 << (6 - mantissa_bits); doublings > 0; doublings /= 2) {
    const Scalar higher = power * std::ldexp(1, doublings);
    power = (magnitude < higher).select(power, higher);
  }
  const Scalar spacing = power * std::ldexp(1, -mantissa_bits);
  const Scalar rounded = (x / spacing).apply(ScalarOp::kRound) * spacing;
  if (saturates) return rounded;
  return (abs(rounded) > largest).select(rounded * (has_infinity ? INFINITY : NAN), rounded);
}

}  // namespace cuboid::importer::onnx
