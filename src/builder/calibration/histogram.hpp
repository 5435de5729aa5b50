#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "builder/calibration/options.hpp"

namespace cuboid::calibration {

// The magnitudes that one tensor has taken.
class Histogram {
 public:
  // `values` are some of a tensor's, and `largest` is the finite magnitude that none of it passes.
  void add(std::span<const float> values, float largest);
  // The magnitude that the last of `levels` levels above 0 should stand for. 0 if all were zeros.
  double range(RangeMethod method, double percentile, int levels) const;

 private:
  static constexpr int kBins = 4096;

  int bins_holding(double share) const;
  int bins_of_least_divergence(int levels) const;

  double largest_ = 0;
  double bin_width_ = 0;  // a power of two, so that bins merge in pairs as the magnitudes grow
  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins);
};

}  // namespace cuboid::calibration
