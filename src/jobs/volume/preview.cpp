#include "jobs/volume/preview.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "scans/space.hpp"

#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#define STBI_WRITE_NO_STDIO
#include <stb_image_write.h>

namespace cuboid {
namespace {

constexpr int kPanelPixels = 320;
constexpr double kLabelOpacity = 0.45;

using Colour = std::array<double, 3>;

// Steps of the golden angle keep neighbouring labels' hues apart, however many there are.
Colour colour_of(int64_t label) {
  const double hue = 6 * std::fmod(0.14 + (0.381966 * static_cast<double>(label - 1)), 1.0);
  const auto part = [&](double shift) {
    return std::clamp(std::abs(std::fmod(hue + shift, 6.0) - 3) - 1, 0.0, 1.0);
  };
  return {part(0), part(4), part(2)};
}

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

std::array<WorldAxis, 3> ras_axes(const Volume& scan, const Tensor& labels) {
  const Geometry unknown = {.to_ras = {-1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, .is_stated = false};
  Space space = space_of(scan.geometry.value_or(unknown), Reader::kSform);
  if (!std::isnormal(space.voxel_ml)) space = space_of(unknown, Reader::kSform);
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
    for (const auto& [right, up, through] : {std::array{0, 1, 2}, {0, 2, 1}, {1, 2, 0}}) {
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

}  // namespace

std::string preview_png(const Volume& scan, const Tensor& labels) {
  const std::vector<int64_t> voxels = shown_voxels(ras_axes(scan, labels));
  const auto value_at = [&](int64_t voxel) {
    const double value = scan.voxels.real(voxel) * scan.slope;
    return std::isfinite(value) ? value : 0;
  };
  std::vector<double> values = {};
  for (const int64_t voxel : voxels) {
    if (voxel >= 0) values.push_back(value_at(voxel));
  }
  if (values.empty()) values = {0};
  std::ranges::sort(values);
  const double black = values[values.size() / 200];
  const double range = std::max(values[values.size() * 199 / 200] - black, 1e-30);

  std::vector<uint8_t> pixels;
  for (const int64_t voxel : voxels) {
    const double grey = voxel < 0 ? 0 : std::clamp((value_at(voxel) - black) / range, 0.0, 1.0);
    const int64_t label = voxel < 0 ? 0 : labels.integer(voxel);
    for (const double tint : colour_of(label)) {
      pixels.push_back(
          static_cast<uint8_t>(255 * std::lerp(grey, tint, label == 0 ? 0 : kLabelOpacity)));
    }
  }
  std::string png;
  const auto append = [](void* target, void* data, int size) {
    static_cast<std::string*>(target)->append(static_cast<const char*>(data), size);
  };
  if (stbi_write_png_to_func(append, &png, 3 * kPanelPixels, kPanelPixels, 3, pixels.data(), 0) ==
      0)
    throw std::bad_alloc();
  return png;
}

}  // namespace cuboid
