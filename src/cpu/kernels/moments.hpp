#pragma once

#include <algorithm>
#include <cmath>
#include <utility>

namespace cuboid::cpu {

// A mean, and the sum of the squared deviations from it.
struct Moments {
  double count = 0;
  double mean = 0;
  double squares = 0;

  static Moments around(double centre, double count, double sum, double squares) {
    return {count, centre + (sum / count), std::max(squares - (sum * sum / count), 0.0)};
  }

  // Chan's formula, which does not cancel under a large mean.
  void join(const Moments& other) {
    const double gap = other.mean - mean;
    const double share = other.count / (count + other.count);
    squares += other.squares + (gap * gap * count * share);
    mean += gap * share;
    count += other.count;
  }

  // A norm's scale and shift. The shift is from the rounded scale, so that a large mean cancels.
  std::pair<float, float> coefficients(double epsilon, double gamma, double beta) const {
    const auto scale = static_cast<float>(gamma / std::sqrt((squares / count) + epsilon));
    return {scale, static_cast<float>(beta - (mean * scale))};
  }
};

}  // namespace cuboid::cpu
