#include "jobs/volume/geometry.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace cuboid {
namespace {

constexpr std::string_view kDirections = "RLAPSI";  // each axis of the world, and its reverse

double millimetres_per_unit(int units) { return units == 1 ? 1000 : (units == 3 ? 0.001 : 1); }

double voxel_size(double pixdim) { return pixdim == 0 ? 1 : std::abs(pixdim); }

std::array<double, 12> qform_affine(const Geometry& geometry) {
  const auto [b, c, d, x, y, z] = geometry.qform;
  const double a = std::sqrt(std::max(0.0, 1 - (b * b) - (c * c) - (d * d)));
  // clang-format off
  std::array<double, 12> rows = {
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

}  // namespace

std::array<double, 12> Geometry::affine() const {
  std::array<double, 12> rows = sform_code > 0 ? sform : qform_affine(*this);
  if (sform_code <= 0 && qform_code <= 0) {
    rows = {};
    for (size_t i = 0; i < 3; ++i) rows[5 * i] = (i == 0 ? -1 : 1) * voxel_size(pixdim[i + 1]);
  }
  for (double& entry : rows) entry *= millimetres_per_unit(units);
  return rows;
}

std::array<double, 3> Geometry::spacing_mm() const {
  const std::array<double, 12> rows = affine();
  std::array<double, 3> spacing = {};
  for (int i = 0; i < 3; ++i) {
    spacing[i] = std::hypot(rows[i], rows[4 + i], rows[8 + i]);
    // A rotation rounds the lengths, which could tip a resampled size over a half.
    const double stated = std::abs(pixdim[i + 1]) * millimetres_per_unit(units);
    if (std::abs(stated - spacing[i]) < 1e-5 * stated) spacing[i] = stated;
  }
  return spacing;
}

double Geometry::voxel_ml() const {
  const std::array<double, 12> m = affine();
  return 1e-3 * std::abs((m[0] * ((m[5] * m[10]) - (m[6] * m[9]))) -
                         (m[1] * ((m[4] * m[10]) - (m[6] * m[8]))) +
                         (m[2] * ((m[4] * m[9]) - (m[5] * m[8]))));
}

std::string Geometry::orientation() const {
  if (!(voxel_ml() > 0 && std::isfinite(voxel_ml()))) {
    fail("its header's affine is flat or not finite, so it has no orientation or spacing; mend it");
  }
  const std::array<double, 12> rows = affine();
  const std::array<double, 3> lengths = spacing_mm();
  std::array<int, 3> world = {0, 1, 2};
  std::string letters;
  double best = -1;
  do {
    double alignment = 0;
    std::string candidate;
    for (int i = 0; i < 3; ++i) {
      const double cosine = rows[(4 * world[i]) + i] / lengths[i];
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
