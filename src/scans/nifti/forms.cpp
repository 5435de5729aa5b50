#include "scans/nifti/forms.hpp"

#include <algorithm>
#include <cmath>

namespace cuboid {
namespace {

constexpr int kScannerCode = 1;
constexpr int kMillimetresCode = 2;

double millimetres_per_unit(int units) { return units == 1 ? 1000 : (units == 3 ? 0.001 : 1); }

double voxel_size(double pixdim) { return pixdim == 0 ? 1 : std::abs(pixdim); }

Affine qform_affine(const NiftiForms& forms) {
  const auto [b, c, d, x, y, z] = forms.qform;
  const double a = std::sqrt(std::max(0.0, 1 - (b * b) - (c * c) - (d * d)));
  // clang-format off
  Affine rows = {
      (a*a) + (b*b) - (c*c) - (d*d), 2 * ((b*c) - (a*d)), 2 * ((b*d) + (a*c)), x,
      2 * ((b*c) + (a*d)), (a*a) + (c*c) - (b*b) - (d*d), 2 * ((c*d) - (a*b)), y,
      2 * ((b*d) - (a*c)), 2 * ((c*d) + (a*b)), (a*a) + (d*d) - (b*b) - (c*c), z};
  // clang-format on
  for (int column = 0; column < 3; ++column) {
    const double sign = column == 2 && forms.pixdim[0] < 0 ? -1 : 1;
    for (int row = 0; row < 3; ++row)
      rows[(4 * row) + column] *= sign * voxel_size(forms.pixdim[column + 1]);
  }
  return rows;
}

bool has_pixdim_length(const Affine& rows, int column, const NiftiForms& forms) {
  const double stated = voxel_size(forms.pixdim[column + 1]);
  return std::abs(column_length(rows, column) - stated) < 1e-5 * stated;
}

// tests/jobs/test_headers.py holds each of these rules to its tool.
bool takes_sform(const NiftiForms& forms, Reader reader) {
  if (forms.sform_code <= 0) return false;
  const bool fits_pixdim = std::ranges::all_of(
      std::array{0, 1, 2}, [&](int i) { return has_pixdim_length(forms.sform, i, forms); });
  const bool is_alone = forms.qform_code <= 0;
  if (reader == Reader::kMonai) return fits_pixdim;
  if (reader == Reader::kUnnamed) return fits_pixdim || is_alone;
  if (reader != Reader::kSimpleItk || is_alone) return true;
  constexpr double kLargestCosine = 1e-4;
  return !is_sheared(forms.sform, kLargestCosine) &&
         (fits_pixdim || forms.sform_code == kScannerCode);
}

Affine affine_of(const NiftiForms& forms, Reader reader) {
  if (takes_sform(forms, reader)) return forms.sform;
  if (forms.sform_code > 0 || forms.qform_code > 0) return qform_affine(forms);
  const std::array<double, 3> signs = {-1, reader == Reader::kSimpleItk ? -1.0 : 1.0, 1};
  Affine rows = {};
  for (size_t i = 0; i < 3; ++i) rows[5 * i] = signs[i] * voxel_size(forms.pixdim[i + 1]);
  return rows;
}

// The mean of a matrix and its inverse transpose comes nearer to the nearest rotation each time.
Affine nearest_rotation(Affine m) {
  constexpr int kRounds = 20;
  for (int round = 0; round < kRounds; ++round) {
    const Affine old = m;
    const auto at = [&](int row, int column) { return old[(4 * (row % 3)) + (column % 3)]; };
    for (int row = 0; row < 3; ++row) {
      for (int column = 0; column < 3; ++column) {
        const double cofactor = (at(row + 1, column + 1) * at(row + 2, column + 2)) -
                                (at(row + 1, column + 2) * at(row + 2, column + 1));
        m[(4 * row) + column] = (at(row, column) + (cofactor / determinant(old))) / 2;
      }
    }
  }
  return m;
}

// Its b, c and d, for an a that is not negative.
std::array<double, 3> quaternion_of(const Affine& m) {
  // Four times the products of a, b, c and d. The row of the largest square rounds least.
  const std::array<std::array<double, 4>, 4> products = {
      {{1 + m[0] + m[5] + m[10], m[9] - m[6], m[2] - m[8], m[4] - m[1]},
       {m[9] - m[6], 1 + m[0] - m[5] - m[10], m[1] + m[4], m[2] + m[8]},
       {m[2] - m[8], m[1] + m[4], 1 - m[0] + m[5] - m[10], m[6] + m[9]},
       {m[4] - m[1], m[2] + m[8], m[6] + m[9], 1 - m[0] - m[5] + m[10]}}};
  const int largest =
      std::ranges::max(std::array{0, 1, 2, 3}, {}, [&](int i) { return products[i][i]; });
  const std::array<double, 4>& row = products[largest];
  const double scale = (row[0] < 0 ? -0.5 : 0.5) / std::sqrt(row[largest]);
  return {scale * row[1], scale * row[2], scale * row[3]};
}

}  // namespace

Space space_of(const NiftiForms& forms, Reader reader, const std::string& orient) {
  Space space{.affine = affine_of(forms, reader),
              .voxel_ml = 1,
              .is_stated = forms.sform_code > 0 || forms.qform_code > 0};
  // When nibabel turns an image that has no qform, it writes pixdim anew from the sform.
  const bool takes_lengths =
      reader == Reader::kSform || (reader == Reader::kNibabel && forms.qform_code <= 0 &&
                                   !orient.empty() && orient != space.orientation());
  double box = 1;
  for (int i = 0; i < 3; ++i) {
    // A rotation rounds the lengths, which could tip a resampled size over a half.
    const bool is_pixdim = !takes_lengths || has_pixdim_length(space.affine, i, forms);
    space.spacing[i] = is_pixdim ? voxel_size(forms.pixdim[i + 1]) : column_length(space.affine, i);
    box *= space.spacing[i];
  }
  const double millimetres = millimetres_per_unit(forms.units);
  space.voxel_ml =
      1e-3 * std::pow(millimetres, 3) * (takes_lengths ? std::abs(determinant(space.affine)) : box);
  for (double& entry : space.affine) entry *= millimetres;
  if (reader == Reader::kMonai || reader == Reader::kNibabel) return space;
  for (double& each : space.spacing) each *= millimetres;
  return space;
}

NiftiForms forms_of(const Geometry& geometry) {
  const Affine rows = checked_affine(geometry);
  NiftiForms forms{.units = kMillimetresCode};
  for (int i = 0; i < 3; ++i) forms.pixdim[i + 1] = column_length(rows, i);
  forms.qform_code = forms.sform_code = kScannerCode;
  forms.sform = rows;
  forms.pixdim[0] = determinant(rows) < 0 ? -1 : 1;
  Affine directions = {};
  for (int entry = 0; entry < 12; ++entry) {
    const int column = entry % 4;
    if (column == 3) continue;
    directions[entry] =
        rows[entry] / forms.pixdim[column + 1] * (column == 2 ? forms.pixdim[0] : 1);
  }
  const auto [b, c, d] = quaternion_of(nearest_rotation(directions));
  forms.qform = {b, c, d, rows[3], rows[7], rows[11]};
  return forms;
}

}  // namespace cuboid
