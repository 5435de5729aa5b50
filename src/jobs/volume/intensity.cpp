#include "jobs/volume/intensity.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"

namespace cuboid {
namespace {

void shift_and_divide(std::span<float> voxels, double shift, double divisor) {
  for (float& voxel : voxels) voxel = static_cast<float>((voxel - shift) / divisor);
}

}  // namespace

std::string normalise(std::span<float> voxels, Intensity rule) {
  const auto [lowest, highest] = std::ranges::minmax(voxels);
  if (rule == Intensity::kNone) return text("none: values stay {:g} to {:g}", lowest, highest);
  if (lowest == highest) {
    fail("every voxel is {:g}, so it cannot be normalised; check that the scan is not blank",
         lowest);
  }
  if (rule == Intensity::kMinMax) {
    shift_and_divide(voxels, lowest, double{highest} - lowest);
    return text("minmax: {:g} to {:g} become 0 to 1", lowest, highest);
  }
  const auto count = static_cast<double>(voxels.size());
  const double mean = std::accumulate(voxels.begin(), voxels.end(), 0.0) / count;
  double squares = 0;
  for (const float voxel : voxels) squares += (voxel - mean) * (voxel - mean);
  const double deviation = std::sqrt(squares / count);
  shift_and_divide(voxels, mean, deviation);
  return text("zscore: mean {:g}, deviation {:g}", mean, deviation);
}

int64_t zero_non_finite(std::span<float> voxels) {
  int64_t count = 0;
  for (float& voxel : voxels) {
    if (std::isfinite(voxel)) continue;
    voxel = 0;
    ++count;
  }
  return count;
}

}  // namespace cuboid
