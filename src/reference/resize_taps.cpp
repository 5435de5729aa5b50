#include "reference/resize_taps.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.hpp"

namespace cuboid::reference {
namespace {

// A scale is kept as a fraction and divided once, last, so that a tie comes out as an exact half.
std::optional<double> source_coordinate(Resize::Coordinates rule, const Resize::Axis& axis,
                                        double input, double output, double position) {
  const double numerator = axis.scale == 0 ? output : axis.scale;
  const double denominator = axis.scale == 0 ? input : 1;
  const double centre = (position + 0.5) * denominator / numerator;
  switch (rule) {
    case Resize::Coordinates::kHalfPixel:
      break;
    case Resize::Coordinates::kHalfPixelSymmetric:
      return ((position + 0.5 - (output / 2)) * denominator / numerator) + ((input - 1) / 2);
    case Resize::Coordinates::kPytorchHalfPixel:
      return output > 1 ? centre - 0.5 : 0;
    case Resize::Coordinates::kAlignCorners:
      return output > 1 ? position * (input - 1) / (output - 1) : 0;
    case Resize::Coordinates::kAsymmetric:
      return position * denominator / numerator;
    case Resize::Coordinates::kTfHalfPixelForNearest:
      return centre;
    case Resize::Coordinates::kTfCropAndResize: {
      const double length = (axis.roi_end - axis.roi_start) * (input - 1);
      // Measured from the nearer end, so that rounding cannot push an end of the input outside.
      double coordinate = (axis.roi_start * (input - 1)) + (length / 2);
      if (output > 1) {
        coordinate =
            2 * position < output
                ? (axis.roi_start * (input - 1)) + (position * length / (output - 1))
                : (axis.roi_end * (input - 1)) - ((output - 1 - position) * length / (output - 1));
      }
      if (coordinate >= 0 && coordinate <= input - 1) return coordinate;
      return std::nullopt;
    }
  }
  return centre - 0.5;
}

double rounded(Resize::Rounding rounding, double coordinate) {
  const double below = std::floor(coordinate);
  const double fraction = coordinate - below;
  switch (rounding) {
    case Resize::Rounding::kHalfDown:
      return fraction > 0.5 ? below + 1 : below;
    case Resize::Rounding::kHalfUp:
      return fraction >= 0.5 ? below + 1 : below;
    case Resize::Rounding::kCeil:
      return std::ceil(coordinate);
    case Resize::Rounding::kFloor:
      break;
  }
  return below;
}

// `squeeze` is below 1 where antialiasing widens the filter.
std::vector<WeightedTap> filter_taps(const Resize& op, double coordinate, double squeeze,
                                     int64_t extent) {
  const bool is_cubic = op.interpolation == Interpolation::kCubic;
  const double radius = (is_cubic ? 2 : 1) / squeeze;
  const auto first = static_cast<int64_t>(std::ceil(coordinate - radius));
  const auto last = static_cast<int64_t>(std::floor(coordinate + radius));
  std::vector<WeightedTap> taps;
  double total = 0;
  for (int64_t i = first; i <= last; ++i) {
    const double distance = std::abs(static_cast<double>(i) - coordinate) * squeeze;
    const double weight =
        is_cubic ? cubic_weight(distance, op.cubic_coefficient) : std::max(1 - distance, 0.0);
    const int64_t position = std::clamp<int64_t>(i, 0, extent - 1);
    if (weight == 0 || (op.exclude_outside && position != i)) continue;
    if (taps.empty() || taps.back().position != position) taps.push_back({position, 0});
    taps.back().weight += weight;
    total += weight;
  }
  for (WeightedTap& tap : taps) tap.weight /= total;
  return taps;
}

}  // namespace

double cubic_weight(double distance, double coefficient) {
  const double x = std::abs(distance);
  if (x < 1) return ((((coefficient + 2) * x) - (coefficient + 3)) * x * x) + 1;
  return x < 2 ? coefficient * (x - 1) * (x - 2) * (x - 2) : 0;
}

std::vector<std::vector<WeightedTap>> resize_taps(const Resize& op, const Resize::Axis& axis,
                                                  int64_t input_extent, int64_t output_extent) {
  if (input_extent == 0 && output_extent > 0) {
    fail("axis {} is empty, so it cannot be resized to {} elements", axis.axis, output_extent);
  }
  const auto input = static_cast<double>(input_extent);
  const auto output = static_cast<double>(output_extent);
  const double scale = axis.scale == 0 ? output / input : axis.scale;
  // A scale that gives any output is at least 1 / (2 * input), however the extent was rounded.
  if (output_extent > 0 && !(scale * input >= 0.25 && std::isfinite(scale))) {
    fail("the scale {} cannot take axis {} from {} to {} elements", scale, axis.axis, input_extent,
         output_extent);
  }
  std::vector<std::vector<WeightedTap>> taps(output_extent);
  for (int64_t i = 0; i < output_extent; ++i) {
    const std::optional<double> coordinate =
        source_coordinate(op.coordinates, axis, input, output, static_cast<double>(i));
    if (!coordinate) continue;
    if (op.interpolation != Interpolation::kNearest) {
      taps[i] = filter_taps(op, *coordinate, op.antialias ? std::min(scale, 1.0) : 1, input_extent);
    }
    if (taps[i].empty()) {
      const double nearest = std::clamp(rounded(op.rounding, *coordinate), 0.0, input - 1);
      taps[i] = {{.position = static_cast<int64_t>(nearest)}};
    }
  }
  return taps;
}

}  // namespace cuboid::reference
