#pragma once

#include <cstdint>

#include "import/common/elementwise.hpp"

// The 8-bit floats of quantised models. Their values are held in float32, which has them all.
namespace cuboid::importer::onnx {

struct Float8 {
  int mantissa_bits;
  int bias;
  double largest;
  bool has_infinity = false;
  bool has_negative_zero = true;  // else those bits are NaN

  double decode(uint8_t bits) const;
  // The nearest of its values to a float32, with ties to even.
  Scalar nearest(Scalar x, bool saturates) const;
};

}  // namespace cuboid::importer::onnx
