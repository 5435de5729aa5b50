#include "scans/space.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "base/error.hpp"
#include "scans/formats.hpp"

namespace cuboid {
namespace {

constexpr std::string_view kDirections = "RLAPSI";  // each axis of the world, and its reverse

}  // namespace

double column_length(const Affine& rows, int column) {
  return std::hypot(rows[column], rows[4 + column], rows[8 + column]);
}

bool is_sheared(const Affine& rows, double largest_cosine) {
  for (int one = 0; one < 3; ++one) {
    const int other = (one + 1) % 3;
    double product = 0;
    for (int row = 0; row < 3; ++row) product += rows[(4 * row) + one] * rows[(4 * row) + other];
    if (std::abs(product) > largest_cosine * column_length(rows, one) * column_length(rows, other))
      return true;
  }
  return false;
}

double determinant(const Affine& m) {
  return (m[0] * ((m[5] * m[10]) - (m[6] * m[9]))) - (m[1] * ((m[4] * m[10]) - (m[6] * m[8]))) +
         (m[2] * ((m[4] * m[9]) - (m[5] * m[8])));
}

Affine with_xy_negated(Affine rows) {
  for (double& entry : std::span(rows).first<8>()) entry = 0 - entry;  // never -0
  return rows;
}

Affine with_unit_normal(Affine rows) {
  for (size_t row = 0; row < 3; ++row) {
    const size_t a = 4 * ((row + 1) % 3);
    const size_t b = 4 * ((row + 2) % 3);
    rows[(4 * row) + 2] = (rows[a] * rows[b + 1]) - (rows[b] * rows[a + 1]);
  }
  const double length = column_length(rows, 2);
  for (size_t row = 0; row < 3; ++row) rows[(4 * row) + 2] /= length;
  return rows;
}

Affine checked_affine(const Geometry& geometry) {
  constexpr double kLargest = 1e12;  // a volume then fits a float
  const Affine& rows = geometry.to_ras;
  if (!(std::abs(determinant(rows)) > 1 / kLargest / kLargest) ||
      !std::ranges::all_of(rows, [](double entry) { return std::abs(entry) < kLargest; }))
    fail(
        "the scan's affine is flat or not finite, so no header can hold it; mend it, or write "
        ".npy");
  return rows;
}

Space space_of(const Geometry& geometry, Reader reader, const std::string& orient) {
  if (geometry.format != nullptr && geometry.format->space != nullptr)
    return geometry.format->space(geometry.header, reader, orient);
  Space space{.affine = geometry.to_ras,
              .voxel_ml = 1e-3 * std::abs(determinant(geometry.to_ras)),
              .is_stated = geometry.is_stated};
  const bool converts_units = reader == Reader::kSform || reader == Reader::kUnnamed;
  for (int i = 0; i < 3; ++i) {
    const double length =
        column_length(space.affine, i) / (converts_units ? 1 : geometry.millimetres_per_unit);
    // As NIfTI would hold it, so that a resampled size at a half tips the same way in any format.
    const bool is_rounded = reader != Reader::kSimpleItk && length < FLT_MAX;
    space.spacing[i] = is_rounded ? static_cast<float>(length) : length;
  }
  return space;
}

double Space::distance_to(const Space& other, const std::array<int64_t, 3>& kji) const {
  const double finest =
      std::min({column_length(affine, 0), column_length(affine, 1), column_length(affine, 2)});
  double furthest = 0;
  for (int corner = 0; corner < 8; ++corner) {
    std::array<double, 3> apart = {};
    for (int entry = 0; entry < 12; ++entry) {
      const int column = entry % 4;
      const int64_t index = column == 3 ? 1 : (corner >> column & 1) * (kji[2 - column] - 1);
      apart[entry / 4] += (other.affine[entry] - affine[entry]) * static_cast<double>(index);
    }
    const double distance = std::hypot(apart[0], apart[1], apart[2]);
    if (distance != 0)
      furthest = std::isnan(distance) ? INFINITY : std::max(furthest, distance / finest);
  }
  return furthest;
}

std::string Space::orientation() const {
  if (!std::isnormal(determinant(affine)) || !std::isnormal(voxel_ml)) {
    fail("its header's affine is flat or not finite, so it has no orientation or spacing; mend it");
  }
  std::array<int, 3> world = {0, 1, 2};
  std::string letters;
  double best = -1;
  do {
    double alignment = 0;
    std::string candidate;
    for (int i = 0; i < 3; ++i) {
      const double cosine = affine[(4 * world[i]) + i] / column_length(affine, i);
      alignment += std::abs(cosine);
      candidate += kDirections[(2 * world[i]) + (cosine < 0 ? 1 : 0)];
    }
    if (letters.empty() || alignment > best) letters = candidate;
    best = std::max(best, alignment);
  } while (std::ranges::next_permutation(world).found);
  return letters;
}

std::array<FileAxis, 3> reorientation(const std::string& from, const std::string& to) {
  std::array<FileAxis, 3> axes;
  for (int target = 0; target < 3; ++target) {
    for (int source = 0; source < 3; ++source) {
      if (kDirections.find(from[source]) / 2 == kDirections.find(to[target]) / 2)
        axes[target] = {source, from[source] != to[target]};
    }
  }
  return axes;
}

}  // namespace cuboid
