#pragma once

#include <numbers>

#include "import/common/elementwise.hpp"

// Back ends recognise these spellings, so every importer uses them.
namespace cuboid::importer {

inline Scalar relu(Scalar x) { return x.apply(ScalarOp::kMax, 0); }

inline Scalar leaky_relu(Scalar x, Scalar slope) { return (x < 0).select(x * slope, x); }

inline Scalar clamp(Scalar x, double lowest, double highest) {
  return x.apply(ScalarOp::kMax, lowest).apply(ScalarOp::kMin, highest);
}

inline Scalar elu(Scalar x, double alpha) {
  return (x < 0).select(x.apply(ScalarOp::kExpm1) * alpha, x);
}

inline Scalar celu(Scalar x, double alpha) {
  return (x < 0).select((x / alpha).apply(ScalarOp::kExpm1) * alpha, x);
}

inline Scalar hard_sigmoid(Scalar x, double slope, double offset) {
  return clamp((x * slope) + offset, 0, 1);
}

inline Scalar hard_swish(Scalar x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }

inline Scalar swish(Scalar x, double alpha) { return x * (x * alpha).apply(ScalarOp::kSigmoid); }

inline Scalar mish(Scalar x) { return x * x.apply(ScalarOp::kSoftplus).apply(ScalarOp::kTanh); }

inline Scalar softsign(Scalar x) { return x / (abs(x) + 1); }

inline Scalar thresholded_relu(Scalar x, double threshold) {
  return (x > threshold).select(x, x.number(0));
}

inline Scalar gelu(Scalar x) {
  return x * 0.5 * ((x * (1 / std::numbers::sqrt2)).apply(ScalarOp::kErf) + 1);
}

inline Scalar gelu_by_tanh(Scalar x) {
  constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * 0.5 * (((x + (power(x, 3) * 0.044715)) * kRootTwoOverPi).apply(ScalarOp::kTanh) + 1);
}

}  // namespace cuboid::importer
