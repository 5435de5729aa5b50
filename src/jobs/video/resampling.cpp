#include "jobs/video/resampling.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace cuboid {
namespace {

constexpr float kDeepLevelsPerLevel = 257;

// The run of pixels that make one pixel of the result.
struct Taps {
  int64_t first = 0;
  std::vector<float> weights;
};

Taps two_nearest(double centre, int64_t size) {
  const double position = std::max(centre - 0.5, 0.0);
  const auto low = static_cast<int64_t>(position);
  const auto fraction = static_cast<float>(position - std::floor(position));
  return low + 1 < size ? Taps{low, {1 - fraction, fraction}} : Taps{low, {1}};
}

double triangle(double x) { return std::max(1 - x, 0.0); }

double keys_cubic(double x) {  // with a = -0.5
  if (x < 1) return (((1.5 * x) - 2.5) * x * x) + 1;
  return x < 2 ? -0.5 * (x - 1) * (x - 2) * (x - 2) : 0;
}

Taps widened(double centre, int64_t size, double shrink, bool is_cubic) {
  const double unit = std::max(shrink, 1.0);
  const double reach = unit * (is_cubic ? 2 : 1);
  Taps taps = {std::max<int64_t>(std::llround(centre - reach), 0), {}};
  for (int64_t i = taps.first; i < std::min<int64_t>(std::llround(centre + reach), size); ++i) {
    const double distance = std::abs(static_cast<double>(i) + 0.5 - centre) / unit;
    taps.weights.push_back(
        static_cast<float>(is_cubic ? keys_cubic(distance) : triangle(distance)));
  }
  const float total = std::reduce(taps.weights.begin(), taps.weights.end());
  for (float& weight : taps.weights) weight /= total;
  return taps;
}

std::vector<Taps> taps_for(int64_t from, int64_t to, Resample resample) {
  const auto source = static_cast<double>(from);
  const auto target = static_cast<double>(to);
  std::vector<Taps> taps;
  for (int64_t i = 0; i < to; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * source / target;
    taps.push_back(resample == Resample::kBilinear ? two_nearest(centre, from)
                                                   : widened(centre, from, source / target,
                                                             resample == Resample::kPillowBicubic));
  }
  return taps;
}

template <bool kIsDeep>
std::vector<float> resampled_row(const uint8_t* row, const std::vector<Taps>& columns) {
  const auto level = [&](int64_t i) {
    if (!kIsDeep) return static_cast<float>(row[i]);
    return static_cast<float>((row[2 * i] << 8) | row[(2 * i) + 1]) / kDeepLevelsPerLevel;
  };
  std::vector<float> result(3 * columns.size());
  float* target = result.data();
  for (const Taps& column : columns) {
    std::array<float, 3> sums = {};
    for (int64_t source = 3 * column.first; const float weight : column.weights) {
      for (float& sum : sums) sum += weight * level(source++);
    }
    target = std::ranges::copy(sums, target).out;
  }
  return result;
}

}  // namespace

std::vector<float> resampled(const Picture& picture, int64_t height, int64_t width,
                             Resample resample) {
  const std::vector<Taps> columns = taps_for(picture.width, width, resample);
  const auto narrowed = [&](int64_t y) {
    const uint8_t* pixels = picture.pixels + (y * picture.row_bytes);
    if (picture.is_deep) return resampled_row<true>(pixels, columns);
    std::vector<float> row = resampled_row<false>(pixels, columns);
    // Pillow holds whole levels between its two passes.
    if (resample != Resample::kBilinear) {
      for (float& level : row) level = std::floor(std::clamp(level, 0.0F, 255.0F) + 0.5F);
    }
    return row;
  };
  std::vector<std::vector<float>> rows(picture.height);
  std::vector<float> result(3 * height * width);
  float* target = result.data();
  int64_t first_held = 0;
  for (const Taps& taps : taps_for(picture.height, height, resample)) {
    for (; first_held < taps.first; ++first_held) rows[first_held] = std::vector<float>();
    for (int64_t y = taps.first; const float weight : taps.weights) {
      if (rows[y].empty()) rows[y] = narrowed(y);
      for (int64_t i = 0; i < 3 * width; ++i) target[i] += weight * rows[y][i];
      ++y;
    }
    target += 3 * width;
  }
  for (float& level : result) level = std::clamp(level, 0.0F, 255.0F);
  return result;
}

}  // namespace cuboid
