#include "jobs/volume/space.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace cuboid {
namespace {

using Affine = std::array<double, 12>;

constexpr std::string_view kDirections = "RLAPSI";  // each axis of the world, and its reverse

double millimetres_per_unit(int units) { return units == 1 ? 1000 : (units == 3 ? 0.001 : 1); }

double voxel_size(double pixdim) { return pixdim == 0 ? 1 : std::abs(pixdim); }

Affine qform_affine(const Geometry& geometry) {
  const auto [b, c, d, x, y, z] = geometry.qform;
  const double a = std::sqrt(std::max(0.0, 1 - (b * b) - (c * c) - (d * d)));
  // clang-format off
  Affine rows = {
      (a*a) + (b*b) - (c*c) - (d*d), 2 * ((b*c) - (a*d)), 2 * ((b*d) + (a*c)), x,
      2 * ((b*c) + (a*d)), (a*a) + (c*c) - (b*b) - (d*d), 2 * ((c*d) - (a*b)), y,
      2 * ((b*d) - (a*c)), 2 * ((c*d) + (a*b)), (a*a) + (d*d) - (b*b) - (c*c), z};
  // clang-format on
  for (int column = 0; column < 3; ++column) {
    const double sign = column == 2 && geometry.pixdim[0] < 0 ? -1 : 1;
    for (int row = 0; row < 3; ++row)
      rows[(4 * row) + column] *= sign * voxel_size(geometry.pixdim[column + 1]);
  }
  return rows;
}

double length(const Affine& rows, int column) {
  return std::hypot(rows[column], rows[4 + column], rows[8 + column]);
}

double volume(const Affine& m) {
  return std::abs((m[0] * ((m[5] * m[10]) - (m[6] * m[9]))) -
                  (m[1] * ((m[4] * m[10]) - (m[6] * m[8]))) +
                  (m[2] * ((m[4] * m[9]) - (m[5] * m[8]))));
}

bool has_pixdim_length(const Affine& rows, int column, const Geometry& geometry) {
  const double stated = voxel_size(geometry.pixdim[column + 1]);
  return std::abs(length(rows, column) - stated) < 1e-5 * stated;
}

bool is_sheared(const Affine& rows) {
  for (int a = 0; a < 3; ++a) {
    const int b = (a + 1) % 3;
    const double along =
        (rows[a] * rows[b]) + (rows[4 + a] * rows[4 + b]) + (rows[8 + a] * rows[8 + b]);
    if (std::abs(along) > 1e-4 * length(rows, a) * length(rows, b)) return true;
  }
  return false;
}

// tests/jobs/test_headers.py holds each of these rules to its tool.
bool takes_sform(const Geometry& geometry, Reader reader) {
  constexpr int kScannerCode = 1;
  if (geometry.sform_code <= 0) return false;
  const bool fits_pixdim = std::ranges::all_of(
      std::array{0, 1, 2}, [&](int i) { return has_pixdim_length(geometry.sform, i, geometry); });
  const bool is_alone = geometry.qform_code <= 0;
  if (reader == Reader::kMonai) return fits_pixdim;
  if (reader == Reader::kUnnamed) return fits_pixdim || is_alone;
  if (reader != Reader::kSimpleItk || is_alone) return true;
  return !is_sheared(geometry.sform) && (fits_pixdim || geometry.sform_code == kScannerCode);
}

Affine affine_of(const Geometry& geometry, Reader reader) {
  if (takes_sform(geometry, reader)) return geometry.sform;
  if (geometry.sform_code > 0 || geometry.qform_code > 0) return qform_affine(geometry);
  const std::array<double, 3> signs = {-1, reader == Reader::kSimpleItk ? -1.0 : 1.0, 1};
  Affine rows = {};
  for (size_t i = 0; i < 3; ++i) rows[5 * i] = signs[i] * voxel_size(geometry.pixdim[i + 1]);
  return rows;
}

}  // namespace

Space space_of(const Geometry& geometry, Reader reader, const std::string& orient) {
  Space space{.affine = affine_of(geometry, reader),
              .voxel_ml = 1,
              .is_stated = geometry.sform_code > 0 || geometry.qform_code > 0};
  // When nibabel turns an image that has no qform, it writes pixdim anew from the sform.
  const bool takes_lengths =
      reader == Reader::kSform || (reader == Reader::kNibabel && geometry.qform_code <= 0 &&
                                   !orient.empty() && orient != space.orientation());
  double box = 1;
  for (int i = 0; i < 3; ++i) {
    // A rotation rounds the lengths, which could tip a resampled size over a half.
    const bool is_pixdim = !takes_lengths || has_pixdim_length(space.affine, i, geometry);
    space.spacing[i] = is_pixdim ? voxel_size(geometry.pixdim[i + 1]) : length(space.affine, i);
    box *= space.spacing[i];
  }
  const double millimetres = millimetres_per_unit(geometry.units);
  space.voxel_ml = 1e-3 * std::pow(millimetres, 3) * (takes_lengths ? volume(space.affine) : box);
  for (double& entry : space.affine) entry *= millimetres;
  if (reader == Reader::kMonai || reader == Reader::kNibabel) return space;
  for (double& each : space.spacing) each *= millimetres;
  return space;
}

double Space::distance_to(const Space& other, const std::array<int64_t, 3>& kji) const {
  const double finest = std::min({length(affine, 0), length(affine, 1), length(affine, 2)});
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
  if (!std::isnormal(volume(affine)) || !std::isnormal(voxel_ml)) {
    fail("its header's affine is flat or not finite, so it has no orientation or spacing; mend it");
  }
  std::array<int, 3> world = {0, 1, 2};
  std::string letters;
  double best = -1;
  do {
    double alignment = 0;
    std::string candidate;
    for (int i = 0; i < 3; ++i) {
      const double cosine = affine[(4 * world[i]) + i] / length(affine, i);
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
