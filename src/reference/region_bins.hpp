#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "ir/ops.hpp"

// RoiAlign, for the reference and the CPU. Positions are rounded in `Real`, as frameworks do, since
// the number of samples jumps with them.
namespace cuboid::reference {

// The samples of one bin along one axis. Only those near the image are visited, so that a huge box
// costs no more than one that covers it.
template <typename Real>
class BinSamples {
 public:
  struct Taps {
    std::array<int64_t, 2> positions;
    std::array<Real, 2> weights;
  };

  BinSamples(const RoiAlign& op, Real low, Real high, int bins, int64_t bin, int64_t extent)
      : extent_(extent) {
    const Real shift = op.half_pixel ? 0.5 : 0;
    const Real start = (low * static_cast<Real>(op.scale)) - shift;
    const Real size = (high * static_cast<Real>(op.scale)) - shift - start;
    size_ = (op.half_pixel ? size : std::max<Real>(size, 1)) / static_cast<Real>(bins);
    start_ = start + (static_cast<Real>(bin) * size_);
    count_ = op.samples > 0 ? static_cast<Real>(op.samples) : std::ceil(size_);
    if (!(count_ > 0)) count_ = 0;
    // Samples that adapt lie more than half a pixel apart.
    const auto most = static_cast<Real>(std::max<int64_t>(op.samples, (2 * extent) + 8));
    if (count_ > most) first_ = std::max<Real>(std::floor((-1 - start_) * count_ / size_) - 2, 0);
    const Real rest = std::min(count_ - first_, most);
    visited_ = rest > 0 ? static_cast<int64_t>(rest) : 0;
  }

  Real count() const { return count_; }
  int64_t visited() const { return visited_; }

  // Empty outside the image, where a sample is 0.
  std::optional<Taps> taps(int64_t i) const {
    const Real at = start_ + ((first_ + static_cast<Real>(i) + Real{0.5}) * size_ / count_);
    if (!(at >= -1 && at <= static_cast<Real>(extent_))) return std::nullopt;
    const Real inside = std::clamp<Real>(at, 0, static_cast<Real>(extent_ - 1));
    const int64_t low = std::min(static_cast<int64_t>(inside), extent_ - 1);
    const Real share = inside - static_cast<Real>(low);
    return Taps{{low, std::min(low + 1, extent_ - 1)}, {1 - share, share}};
  }

 private:
  int64_t extent_;
  Real start_ = 0;
  Real size_ = 0;
  Real count_ = 0;
  Real first_ = 0;
  int64_t visited_ = 0;
};

template <typename Real>
struct Regions {
  const RoiAlign& op;
  const Extents& extents;  // of x
  const Real* x;
  const Real* boxes;
  const int64_t* images;
};

// Writes the channels of one bin. Bins are numbered over all boxes.
template <typename Real>
void pool_bin(const Regions<Real>& regions, int64_t bin, Real* y) {
  const auto& [op, extents, x, boxes, images] = regions;
  const int64_t channels = extents[3];
  const int64_t region = bin / op.width / op.height;
  const Real* box = boxes + (4 * region);
  const int64_t image = std::clamp<int64_t>(images[region], 0, extents[0] - 1);
  const BinSamples<Real> down(op, box[1], box[3], op.height, bin / op.width % op.height,
                              extents[1]);
  const BinSamples<Real> across(op, box[0], box[2], op.width, bin % op.width, extents[2]);

  std::fill_n(y, channels, op.maximum ? -std::numeric_limits<Real>::infinity() : 0);
  int64_t inside = 0;
  for (int64_t i = 0; i < down.visited(); ++i) {
    const auto rows = down.taps(i);
    for (int64_t j = 0; rows && j < across.visited(); ++j) {
      const auto columns = across.taps(j);
      if (!columns) continue;
      ++inside;
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t row = (image * extents[1]) + rows->positions[corner / 2];
        const Real* pixel = x + (((row * extents[2]) + columns->positions[corner % 2]) * channels);
        const Real weight = rows->weights[corner / 2] * columns->weights[corner % 2];
        if (op.maximum) {
          for (int64_t c = 0; c < channels; ++c) y[c] = std::max(y[c], weight * pixel[c]);
        } else {
          for (int64_t c = 0; c < channels; ++c) y[c] += weight * pixel[c];
        }
      }
    }
  }
  const Real samples = down.count() * across.count();
  if (inside == 0) {
    std::fill_n(y, channels, 0);
  } else if (!op.maximum) {
    for (int64_t c = 0; c < channels; ++c) y[c] /= samples;
  } else if (static_cast<Real>(inside) < samples) {
    for (int64_t c = 0; c < channels; ++c) y[c] = std::max<Real>(y[c], 0);
  }
}

}  // namespace cuboid::reference
