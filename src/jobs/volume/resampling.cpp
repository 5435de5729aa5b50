#include "jobs/volume/resampling.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "jobs/volume/intensity.hpp"

namespace cuboid {
namespace {

constexpr double kLargestExtent = 1 << 20;
constexpr double kMonaiToleranceMm = 1e-3;  // within which it keeps a scan's own spacing
// An interpolating spline reaches all voxels, but its weights shrink 3.7 times with each.
constexpr int kSplineReach = 13;

int thick_axis(const Spacing& first, const Spacing& second) {
  constexpr double kAnisotropy = 3;
  for (const Spacing& spacing : {first, second}) {
    const auto* coarsest = std::ranges::max_element(spacing);
    if (*coarsest / std::ranges::min(spacing) <= kAnisotropy) continue;
    return std::ranges::count(spacing, *coarsest) == 1
               ? static_cast<int>(coarsest - spacing.begin())
               : -1;
  }
  return -1;
}

double centre_to_centre(int64_t voxel, int64_t own_extent, int64_t other_extent) {
  const double scale = static_cast<double>(other_extent) / static_cast<double>(own_extent);
  return (scale * (static_cast<double>(voxel) + 0.5)) - 0.5;
}

double end_to_end(int64_t voxel, int64_t own_extent, int64_t other_extent) {
  if (own_extent == 1) return 0;
  const double scale = static_cast<double>(other_extent - 1) / static_cast<double>(own_extent - 1);
  return static_cast<double>(voxel) * scale;
}

// The cubic spline through a unit impulse.
double cardinal_spline(double x) {
  const double pole = std::sqrt(3.0) - 2;
  double sum = 0;
  for (int step = -1; step <= 2; ++step) {
    const double knot = std::floor(x) + step;
    const double d = std::abs(x - knot);
    const double basis = d < 1 ? (2.0 / 3) - (d * d * (2 - d) / 2) : std::pow(2 - d, 3) / 6;
    sum += basis * std::sqrt(3.0) * std::pow(pole, std::abs(knot));
  }
  return sum;
}

// With the axis first, so that a survey tells its slices apart.
Grid sliced_across(const Grid& grid, int axis) {
  return axis <= 0 ? grid : grid.permuted({axis, 0, 3 - axis});
}

}  // namespace

Resampling::Resampling(const Recipe& recipe, const Index3& extents, const Spacing& from)
    : resampler_(recipe.resampler_or_default()),
      from_extents_(extents),
      from_(from),
      to_(recipe.spacing) {
  for (int axis = 0; axis < 3; ++axis) {
    const bool is_near =
        resampler_ == Resampler::kMonai && std::abs(to_[axis] - from_[axis]) <= kMonaiToleranceMm;
    if (to_[axis] == 0 || is_near) to_[axis] = from_[axis];
    const auto count = static_cast<double>(extents[axis]);
    // TotalSegmentator's spacings pass through a NIfTI header.
    if (resampler_ == Resampler::kZoom) from_[axis] = static_cast<float>(from_[axis]);
    const double ratio = from_[axis] / to_[axis];
    const double extent =
        std::rint(resampler_ == Resampler::kMonai ? ((count - 1) * ratio) + 1 : ratio * count);
    if (!(extent <= std::max(kLargestExtent, count))) {
      fail("its {} voxels of {:g} mm would become {:g} of {:g} mm; check its header and --spacing",
           extents[axis], from_[axis], extent, to_[axis]);
    }
    to_extents_[axis] = std::max<int64_t>(static_cast<int64_t>(extent), 1);
  }
  if (resampler_ == Resampler::kMonai || resampler_ == Resampler::kZoom ||
      recipe.interpolates_thick_slices)
    return;
  thick_axis_ = thick_axis(from_, to_);
  thick_axis_back_ = thick_axis(to_, from_);
}

bool Resampling::changes(int axis) const {
  const double drift =
      std::abs((to_[axis] / from_[axis]) - 1) * static_cast<double>(to_extents_[axis]);
  return to_extents_[axis] != from_extents_[axis] ||
         (resampler_ == Resampler::kMonai && drift > 1e-3);
}

std::string Resampling::to_text() const {
  const bool is_cubic = resampler_ == Resampler::kNnUnet;
  const std::string method = thick_axis_ < 0 ? (is_cubic ? "cubic" : "trilinear")
                                             : text("{} within slices, nearest across them",
                                                    is_cubic ? "cubic" : "linear");
  return text("from {:g}x{:g}x{:g} mm to {:g}x{:g}x{:g} mm, {}x{}x{} voxels, {}", from_[0],
              from_[1], from_[2], to_[0], to_[1], to_[2], to_extents_[0], to_extents_[1],
              to_extents_[2], method);
}

double Resampling::source_of(int axis, int64_t voxel) const {
  if (resampler_ == Resampler::kZoom)
    return end_to_end(voxel, to_extents_[axis], from_extents_[axis]);
  return resampler_ == Resampler::kMonai
             ? static_cast<double>(voxel) * to_[axis] / from_[axis]
             : centre_to_centre(voxel, to_extents_[axis], from_extents_[axis]);
}

Grid Resampling::filtered(VoxelDevice& device, const Grid& volume, int axis) const {
  const bool is_cubic = resampler_ == Resampler::kNnUnet && axis != thick_axis_;
  const int reach = is_cubic ? kSplineReach : 1;
  const auto last = static_cast<int>(from_extents_[axis] - 1);
  const int taps = std::min(2 * reach, last + 1);
  std::vector<int> starts;
  std::vector<float> weights(to_extents_[axis] * taps);
  for (int64_t output = 0; output < to_extents_[axis]; ++output) {
    double position = source_of(axis, output);
    if (axis == thick_axis_) position = std::floor(position + 0.5);
    const int first = static_cast<int>(std::floor(position)) - reach + 1;
    starts.push_back(std::clamp(first, 0, last + 1 - taps));
    for (int voxel = first; voxel < first + (2 * reach); ++voxel) {
      const double distance = position - voxel;
      // Beyond an edge, the edge's voxel repeats.
      weights[(output * taps) + std::clamp(voxel, 0, last) - starts.back()] +=
          static_cast<float>(is_cubic ? cardinal_spline(distance) : 1 - std::abs(distance));
    }
  }
  Index3 extents = volume.extents;
  extents[axis] = to_extents_[axis];
  Grid result = device.allocate(DType::kF32, volume.channels, extents, "the resampled scan");
  const auto device_starts = device.upload(starts);
  const auto device_weights = device.upload(weights);
  device.run(voxels::Filter{volume.view,
                            result.view,
                            {volume.channels, extents[0], extents[1], extents[2]},
                            axis + 1,
                            taps,
                            device_starts.get(),
                            device_weights.get()});
  return result;
}

// nnU-Net clips a spline's overshoot to the range of what it resamples: a slice, or the channel.
Grid Resampling::splined(VoxelDevice& device, Grid volume) const {
  std::vector<std::vector<voxels::Facts>> ranges;
  for (int64_t i = 0; i < volume.channels; ++i) {
    const Grid channel = sliced_across(volume.channel(i), thick_axis_);
    ranges.push_back(thick_axis_ < 0 ? std::vector{device.survey(channel)}
                                     : device.survey_slices(channel));
  }
  for (int axis = 0; axis < 3; ++axis) {
    if (axis != thick_axis_ && changes(axis)) volume = filtered(device, volume, axis);
  }
  for (int64_t i = 0; i < volume.channels; ++i) {
    const Grid channel = sliced_across(volume.channel(i), thick_axis_);
    Index3 size = channel.extents;
    size[0] /= std::ssize(ranges[i]);
    for (int64_t slice = 0; slice < std::ssize(ranges[i]); ++slice) {
      voxels::Rescale step = unchanged(channel.part({slice, 0, 0}, size));
      step.lowest = ranges[i][slice].lowest;
      step.highest = ranges[i][slice].highest;
      device.run(step);
    }
  }
  return volume;
}

Grid Resampling::apply(VoxelDevice& device, Grid volume) const {
  if (resampler_ == Resampler::kNnUnet) volume = splined(device, std::move(volume));
  for (int axis = 0; axis < 3; ++axis) {
    if (changes(axis) && (resampler_ != Resampler::kNnUnet || axis == thick_axis_))
      volume = filtered(device, volume, axis);
  }
  return volume;
}

std::vector<double> Resampling::way_there(int axis) const {
  std::vector<double> places;
  for (int64_t voxel = 0; voxel < to_extents_[axis]; ++voxel) {
    double position = changes(axis) ? source_of(axis, voxel) : static_cast<double>(voxel);
    if (axis == thick_axis_) position = std::floor(position + 0.5);
    places.push_back(std::clamp(position, 0.0, static_cast<double>(from_extents_[axis] - 1)));
  }
  return places;
}

std::vector<voxels::Between> Resampling::way_back(int axis) const {
  std::vector<voxels::Between> places;
  for (int64_t voxel = 0; voxel < from_extents_[axis]; ++voxel) {
    auto position = static_cast<double>(voxel);
    if (resampler_ == Resampler::kZoom) {
      position = std::floor(end_to_end(voxel, from_extents_[axis], to_extents_[axis]) + 0.5);
    } else if (changes(axis)) {
      position = resampler_ == Resampler::kMonai
                     ? position * from_[axis] / to_[axis]
                     : centre_to_centre(voxel, from_extents_[axis], to_extents_[axis]);
    }
    if (axis == thick_axis_back_) position = std::floor(position + 0.5);
    position = std::clamp(position, 0.0, static_cast<double>(to_extents_[axis] - 1));
    const auto low = static_cast<int>(position);
    places.push_back({low, position > low ? low + 1 : low, static_cast<float>(position - low)});
  }
  return places;
}

}  // namespace cuboid
