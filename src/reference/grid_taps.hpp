#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "ir/ops.hpp"
#include "reference/padding.hpp"
#include "reference/resize_taps.hpp"

namespace cuboid::reference {

// What one coordinate of a GridSample reads along its axis. Taps that read zeros are left out.
struct GridTaps {
  std::array<WeightedTap, 4> taps;
  int count = 0;
};

// Real is the type in which the grid's value becomes a position, and so decides the ties.
template <typename Real>
GridTaps grid_taps(const GridSample& op, Real normalised, int64_t extent) {
  GridTaps result;
  if (extent == 0) return result;
  const auto length = static_cast<Real>(extent);
  double x = op.align_corners ? (normalised + 1) / 2 * (length - 1)
                              : (((normalised + 1) * length) - 1) / 2;
  // NaN samples the far outside, as an infinite coordinate does.
  constexpr double kFar = 0x1p52;
  x = std::isnan(x) ? -kFar : std::clamp(x, -kFar, kFar);

  Pad::Mode mode = Pad::Mode::kConstant;
  if (op.border == GridSample::Border::kEdge) {
    mode = Pad::Mode::kEdge;
    const double margin = op.align_corners ? 0 : 0.5;
    const auto last = static_cast<double>(extent - 1);
    if (x < -margin || x > last + margin) x = std::clamp(x, 0.0, last);
  } else if (op.border == GridSample::Border::kReflection) {
    mode = op.align_corners ? Pad::Mode::kReflect : Pad::Mode::kSymmetric;
  }
  const auto add = [&](double position, double weight) {
    const int64_t source = padded_source(mode, static_cast<int64_t>(position), extent);
    if (source >= 0) result.taps[result.count++] = {source, weight};
  };

  const double below = std::floor(x);
  if (op.interpolation == Interpolation::kNearest) {
    add(std::rint(x), 1);
  } else if (op.interpolation == Interpolation::kLinear) {
    add(below, 1 - (x - below));
    add(below + 1, x - below);
  } else {
    for (int i = -1; i <= 2; ++i) add(below + i, cubic_weight(below + i - x, -0.75));
  }
  return result;
}

}  // namespace cuboid::reference
