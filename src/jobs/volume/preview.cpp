#include "jobs/volume/preview.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/checked.hpp"
#include "jobs/volume/picture.hpp"
#include "scans/space.hpp"

namespace cuboid {
namespace {

constexpr int kPanelPixels = 320;
constexpr double kLabelOpacity = 0.45;

// The axes of R, A and S that run to the right, upwards and through each panel.
constexpr std::array<std::array<int, 3>, 3> kPanels = {{{0, 1, 2}, {0, 2, 1}, {1, 2, 0}}};

constexpr int kLegendColumns = 5;
constexpr int kLegendRowPixels = 14;
constexpr size_t kMostLegendEntries = 150;

struct WorldAxis {
  int64_t extent;
  int64_t stride;
  bool is_reversed;
  double length_mm;
  int64_t middle;

  // Of the voxel at a distance from the centre, or -1 outside the scan.
  int64_t offset_at(double mm) const {
    const double share = ((is_reversed ? -mm : mm) / length_mm) + 0.5;
    return share < 0 || share >= 1
               ? -1
               : static_cast<int64_t>(share * static_cast<double>(extent)) * stride;
  }
};

std::array<int64_t, 3> middle_of_labels_ijk(const Tensor& labels) {
  constexpr int64_t kSampleEvery = 7;
  const Extents& kji = labels.extents();
  std::array<int64_t, 3> sums = {};
  int64_t count = 0;
  for (int64_t i = 0; i < labels.count(); i += kSampleEvery) {
    if (labels.integer(i) == 0) continue;
    sums = {sums[0] + (i % kji[2]), sums[1] + (i / kji[2] % kji[1]),
            sums[2] + (i / kji[2] / kji[1])};
    ++count;
  }
  if (count == 0) return {kji[2] / 2, kji[1] / 2, kji[0] / 2};
  return {sums[0] / count, sums[1] / count, sums[2] / count};
}

Space shown_space(const Volume& scan) {
  const Geometry unknown = {.to_ras = {-1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, .is_stated = false};
  const Space space = space_of(scan.geometry.value_or(unknown), Reader::kSform);
  return std::isnormal(space.voxel_ml) ? space : space_of(unknown, Reader::kSform);
}

std::array<WorldAxis, 3> ras_axes(const Space& space, const Tensor& labels) {
  const std::array<int64_t, 3> middle = middle_of_labels_ijk(labels);
  std::array<WorldAxis, 3> axes = {};
  int next = 0;
  for (const auto& [axis, is_reversed] : reorientation(space.orientation(), "RAS")) {
    const int64_t extent = labels.extents()[2 - axis];
    axes[next++] = {extent, row_major_strides(labels.extents())[2 - axis], is_reversed,
                    space.spacing[axis] * static_cast<double>(extent), middle[axis]};
  }
  return axes;
}

// For each pixel, the voxel that it shows, or -1.
std::vector<int64_t> shown_voxels(const std::array<WorldAxis, 3>& axes) {
  const double pixel_mm =
      std::ranges::max(axes, {}, &WorldAxis::length_mm).length_mm / kPanelPixels;
  const auto mm = [&](int pixel) { return (pixel + 0.5 - (kPanelPixels / 2.0)) * pixel_mm; };
  std::vector<int64_t> voxels;
  for (int row = 0; row < kPanelPixels; ++row) {
    for (const auto& [right, up, through] : kPanels) {
      for (int column = 0; column < kPanelPixels; ++column) {
        const int64_t x = axes[right].offset_at(mm(column));
        const int64_t y = axes[up].offset_at(-mm(row));
        voxels.push_back(x < 0 || y < 0 ? -1
                                        : x + y + (axes[through].middle * axes[through].stride));
      }
    }
  }
  return voxels;
}

void mark_sides(Picture& picture) {
  constexpr int kMargin = 4;
  constexpr int kLetter = 14;
  constexpr int kMiddle = (kPanelPixels - kLetter) / 2;
  constexpr int kEnd = kPanelPixels - kLetter - kMargin;
  int left = 0;
  for (const auto& [right, up, through] : kPanels) {
    picture.write(left + kMargin, kMiddle, {"LPI"[right]}, 2);
    picture.write(left + kEnd, kMiddle, {"RAS"[right]}, 2);
    picture.write(left + kMiddle, kMargin, {"RAS"[up]}, 2);
    picture.write(left + kMiddle, kEnd, {"LPI"[up]}, 2);
    left += kPanelPixels;
  }
}

void draw_legend(Picture& picture, const std::set<int>& seen, const LabelNames& names) {
  constexpr int kWidth = 3 * kPanelPixels / kLegendColumns;
  constexpr int kSwatch = 9;
  constexpr size_t kMostNameBytes = 64;
  int place = 0;
  for (const int label : seen) {
    const int x = (place % kLegendColumns * kWidth) + 4;
    const int y = kPanelPixels + (place / kLegendColumns * kLegendRowPixels) + 3;
    picture.fill(x - 4, y - 1, 3 * kPanelPixels, kLegendRowPixels,
                 {});  // the last name may be long
    if (++place == kMostLegendEntries && seen.size() > kMostLegendEntries)
      return picture.write(x, y, text("and {} more", seen.size() + 1 - kMostLegendEntries));
    picture.fill(x, y, kSwatch, kSwatch, colour_of(label));
    picture.write(x + kSwatch + 4, y + 1,
                  text("{} {}", label,
                       names.contains(label) ? names.at(label).substr(0, kMostNameBytes) : ""));
  }
}

}  // namespace

std::string preview_png(const Volume& scan, const Tensor& labels, const LabelNames& names) {
  const Space space = shown_space(scan);
  const std::vector<int64_t> voxels = shown_voxels(ras_axes(space, labels));
  std::set<int> seen;
  const auto value_at = [&](int64_t voxel) {
    const double value = scan.voxels.real(voxel) * scan.slope;
    return std::isfinite(value) ? value : 0;
  };
  std::vector<double> values = {};
  for (const int64_t voxel : voxels) {
    if (voxel < 0) continue;
    values.push_back(value_at(voxel));
    seen.insert(static_cast<int>(labels.integer(voxel)));
  }
  seen.erase(0);
  if (values.empty()) values = {0};
  std::ranges::sort(values);
  const double black = values[values.size() / 200];
  const double range = std::max(values[values.size() * 199 / 200] - black, 1e-30);

  constexpr int kWidth = 3 * kPanelPixels;
  const auto entries = static_cast<int64_t>(std::min(seen.size(), kMostLegendEntries));
  Picture picture(kWidth, kPanelPixels + (static_cast<int>(ceil_div(entries, kLegendColumns)) *
                                          kLegendRowPixels));
  for (int pixel = 0; pixel < std::ssize(voxels); ++pixel) {
    const int64_t voxel = voxels[pixel];
    if (voxel < 0) continue;
    const double grey = std::clamp((value_at(voxel) - black) / range, 0.0, 1.0);
    const int64_t label = labels.integer(voxel);
    Colour colour = colour_of(label);
    for (double& tint : colour) tint = std::lerp(grey, tint, label == 0 ? 0 : kLabelOpacity);
    picture.fill(pixel % kWidth, pixel / kWidth, 1, 1, colour);
  }
  if (space.is_stated) mark_sides(picture);
  draw_legend(picture, seen, names);
  return picture.png();
}

}  // namespace cuboid
