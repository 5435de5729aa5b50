#include "builder/calibration/histogram.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cuboid::calibration {
namespace {

// The KL divergence between `counts`, with the `clipped` ones in the last bin, and what is left of
// `counts` when each run of bins that shares a level is spread evenly over those of it that are
// used.
double divergence(std::span<const double> counts, double clipped, int levels) {
  const auto wanted = [&](int64_t bin) {
    return counts[bin] + (bin + 1 == std::ssize(counts) ? clipped : 0);
  };
  const double inside = std::accumulate(counts.begin(), counts.end(), 0.0);
  if (inside == 0) return HUGE_VAL;
  double sum = 0;
  for (int level = 0; level < levels; ++level) {
    const int64_t first = std::ssize(counts) * level / levels;
    const int64_t end = std::ssize(counts) * (level + 1) / levels;
    double mass = 0;
    int used = 0;
    for (int64_t bin = first; bin < end; ++bin) {
      mass += counts[bin];
      used += wanted(bin) > 0 ? 1 : 0;
    }
    for (int64_t bin = first; bin < end; ++bin) {
      const double share = wanted(bin) / (inside + clipped);
      if (share > 0) sum += share * std::log(share * inside * used / mass);
    }
  }
  return sum;
}

}  // namespace

void Histogram::add(std::span<const float> values, float largest) {
  if (largest == 0) return;
  largest_ = std::max<double>(largest_, largest);
  if (bin_width_ == 0) bin_width_ = std::exp2(std::floor(std::log2(largest_))) / kBins;
  for (; bin_width_ * kBins <= largest_; bin_width_ *= 2) {
    for (size_t bin = 0; bin < kBins; ++bin)
      counts_[bin] = 2 * bin < kBins ? counts_[2 * bin] + counts_[(2 * bin) + 1] : 0;
  }
  // Zeros are exact at any scale.
  for (const float value : values) {
    if (value != 0)
      ++counts_[static_cast<int>(std::min(std::abs(value) / bin_width_, kBins - 1.0))];
  }
}

int Histogram::bins_holding(double share) const {
  const auto total =
      static_cast<double>(std::accumulate(counts_.begin(), counts_.end(), int64_t{0}));
  int64_t held = 0;
  for (int bin = 0; bin < kBins && total > 0 && share < 1; ++bin) {
    held += counts_[bin];
    if (static_cast<double>(held) >= share * total) return bin + 1;
  }
  return kBins;
}

int Histogram::bins_of_least_divergence(int levels) const {
  constexpr int kStep = 16;
  // A spike, such as a scan's background makes, would pull the cut down to just above itself.
  constexpr double kLeastShare = 0.99;
  std::vector<double> counts(counts_.begin(), counts_.end());
  counts[0] = counts[1];
  const auto used = static_cast<int>(largest_ / bin_width_) + 1;
  const int fewest = std::max(levels, bins_holding(kLeastShare));
  int best = used;
  double least = HUGE_VAL;
  for (int bins = used; bins >= fewest; bins -= kStep) {
    const double clipped = std::accumulate(counts.begin() + bins, counts.end(), 0.0);
    const double own = divergence(std::span(counts).first(bins), clipped, levels);
    if (own >= least) continue;
    least = own;
    best = bins;
  }
  return best;
}

double Histogram::range(RangeMethod method, double percentile, int levels) const {
  if (method == RangeMethod::kMax || largest_ == 0) return largest_;
  const int bins = method == RangeMethod::kPercentile ? bins_holding(percentile / 100)
                                                      : bins_of_least_divergence(levels + 1);
  return std::min(bins * bin_width_, largest_);
}

}  // namespace cuboid::calibration
