#include "jobs/volume/preparation.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "jobs/volume/intensity.hpp"
#include "jobs/volume/previous_labels.hpp"
#include "jobs/volume/resampling.hpp"

namespace cuboid {
namespace {

[[noreturn]] void fail_as_array() {
  fail("an array has no orientation or spacing; give NIfTI, or --orient none --spacing none");
}

class Preparation {
 public:
  Preparation(VoxelDevice& device, const Recipe& recipe, const Reporter& reporter)
      : device_(device), recipe_(recipe), reporter_(reporter) {}

  Prepared run(ScanFiles scan, const std::optional<Tensor>& previous,
               std::optional<double> nan_as) {
    if (const std::optional<Geometry>& geometry = scan.geometry())
      result_.space = space_of(*geometry, recipe_.reader, recipe_.orient);
    scan.check_one_grid(recipe_.reader);
    choose_axes(result_.space);
    load(std::move(scan), nan_as);
    for (const voxels::Facts& channel : facts_) not_zero_.add(channel);
    if (recipe_.takes_previous_labels()) {
      std::optional<Tensor> body;
      if (recipe_.added_channels() > 0) body = body_mask(device_, result_.voxels);
      previous_.emplace(device_, in_model_axes(previous.value()), body);
    }
    for (int axis = 0; result_.space && axis < 3; ++axis)
      result_.spacing[axis] = result_.space->spacing[result_.way_back[axis].file.axis];
    for (const Step& step : recipe_.steps) {
      if (!result_.is_empty) apply(step.kind, recipe_.at(step));
    }
    return std::move(result_);
  }

 private:
  void say(const char* step, std::string what) {
    result_.applied.emplace_back(step, std::move(what));
  }

  void apply(Step::Kind kind, const Recipe& own) {
    switch (kind) {
      case Step::Kind::kCropToLabels:
        if (!own.crop_labels.empty()) crop_to_labels(own.crop_labels);
        return;
      case Step::Kind::kTruncate:
        if (own.truncates) truncate();
        return;
      case Step::Kind::kCropNonzero:
        if (own.crop_nonzero) crop_nonzero();
        return;
      case Step::Kind::kSpacing:
        if (own.spacing != Spacing{}) resample(own);
        return;
      case Step::Kind::kIntensity:
        if (!own.intensity.empty()) normalise_channels(own.intensity);
        return;
      case Step::Kind::kCropForeground:
        if (own.crop_foreground) crop_foreground(*own.crop_foreground);
        return;
      case Step::Kind::kLabelChannels:
        if (!own.label_channels.empty()) add_label_channels(own.label_channels);
        return;
      case Step::Kind::kSize:
        if (own.size) resize(*own.size);
        return;
    }
  }

  Grid in_model_axes(const Tensor& labels) const {
    const Extents& kji = labels.extents();
    return in_model_order(Grid::dense({labels.bytes().owner(), labels.bytes().data()},
                                      labels.type(), 1, {kji[0], kji[1], kji[2]}),
                          result_.way_back);
  }

  void choose_axes(const std::optional<Space>& space) {
    if (!space && !recipe_.orient.empty()) fail_as_array();
    std::array<FileAxis, 3> ijk = {{{0}, {1}, {2}}};
    if (space && !recipe_.orient.empty()) {
      if (!space->is_stated && recipe_.reader == Reader::kUnnamed) {
        fail(
            "its header gives no orientation to turn it from; add --orient none if it needs no "
            "turn, --reader nibabel if it is LAS, or --reader simpleitk if it is LPS");
      }
      const std::string from = space->orientation();
      if (!space->is_stated)
        reporter_.warn(text("the scan's header gives no orientation; its reader takes {}", from));
      ijk = reorientation(from, recipe_.orient);
      say("orient", text("from {} to {}", from, recipe_.orient));
    }
    for (int axis = 0; axis < 3; ++axis)
      result_.way_back[axis].file = ijk[recipe_.axes[axis] - 'i'];
    const bool is_files = recipe_.axes == "kji" && recipe_.orient.empty();
    say("axes", recipe_.axes + (is_files ? ", the file's order" : ""));
  }

  void load(ScanFiles scan, std::optional<double> nan_as) {
    const Index3 kji = scan.kji();
    const Index3 extents = in_model_order(Grid{.extents = kji}, result_.way_back).extents;
    result_.voxels = device_.allocate(DType::kF32, scan.channels(), extents, "the scan");
    for (int axis = 0; axis < 3; ++axis) {
      for (int voxel = 0; voxel < extents[axis]; ++voxel)
        result_.way_back[axis].places.push_back({voxel, voxel, 0});
    }
    for (size_t i = 0; i < scan.volumes.size(); ++i) {
      const Volume volume = std::move(scan.volumes[i]);
      const Grid stored = Grid::dense(device_.upload(volume.voxels.bytes(), "the scan's file"),
                                      volume.voxels.type(), volume.voxels.extents()[0], kji);
      const Grid own = result_.voxels.channel(std::ssize(facts_), stored.channels);
      device_.copy(in_model_order(stored, result_.way_back), own, {}, volume.slope,
                   volume.intercept);
      for (int64_t channel = 0; channel < own.channels; ++channel) {
        facts_.push_back(made_finite(own.channel(channel), scan.paths[i], nan_as));
      }
    }
  }

  voxels::Facts made_finite(const Grid& channel, const std::string& path,
                            std::optional<double> nan_as) {
    const voxels::Facts facts = device_.survey(channel);
    if (facts.not_finite == 0) return facts;
    if (!nan_as) {
      fail("{} voxels of \"{}\" are NaN or infinite; say what they stand for, as with --nan-as 0",
           facts.not_finite, path);
    }
    say("nan-as", text("{} voxels of \"{}\" become {:g}", facts.not_finite, path, *nan_as));
    voxels::Rescale step = unchanged(channel);
    step.substitute = static_cast<float>(*nan_as);
    device_.run(step);
    return device_.survey(channel);
  }

  const std::vector<voxels::Facts>& facts() {
    for (auto i = std::ssize(facts_); i < result_.voxels.channels; ++i)
      facts_.push_back(device_.survey(result_.voxels.channel(i)));
    return facts_;
  }

  void crop_nonzero() {
    voxels::Facts box = voxels::Facts::none();
    for (const voxels::Facts& channel : facts()) box.add(channel);
    if (box.last[0] < 0) return;
    Index3 start;
    Index3 size;
    for (int axis = 0; axis < 3; ++axis) {
      start[axis] = box.first[axis];
      size[axis] = box.last[axis] + 1 - box.first[axis];
    }
    if (size != result_.voxels.extents) {
      follow_part(start, size);
      result_.voxels = result_.voxels.part(start, size);
    }
    say("crop", text("to the {} voxels around all that are not 0", to_text(size)));
  }

  voxels::Facts facts_above_zero(int64_t channel) {
    if (facts()[channel].lowest >= 0) return facts_[channel];
    const Grid clipped = device_.allocate(DType::kF32, 1, result_.voxels.extents, "the foreground");
    device_.copy(result_.voxels.channel(channel), clipped);
    voxels::Rescale step = unchanged(clipped);
    step.lowest = 0;
    device_.run(step);
    return device_.survey(clipped);
  }

  void crop_foreground(const Foreground& rule) {
    voxels::Facts box = voxels::Facts::none();
    for (int64_t i = 0; i < result_.voxels.channels; ++i) box.add(facts_above_zero(i));
    if (box.last[0] < 0)
      fail(
          "no voxel is above 0 at the step crop-foreground; check that the model is for such "
          "scans");
    Index3 start;
    Index3 size;
    for (int axis = 0; axis < 3; ++axis) {
      start[axis] = box.first[axis] - rule.margin[axis];
      int64_t end = box.last[axis] + 1 + rule.margin[axis];
      if (!rule.pads) {
        start[axis] = std::max<int64_t>(start[axis], 0);
        end = std::min(end, result_.voxels.extents[axis]);
      }
      size[axis] = end - start[axis];
    }
    follow_part(start, size);
    result_.voxels = rule.pads ? padded_part(start, size) : result_.voxels.part(start, size);
    say("crop", text("to the {} voxels around all that are above 0", to_text(size)));
  }

  Grid padded_part(const Index3& start, const Index3& size) {
    Grid part = device_.allocate(DType::kF32, result_.voxels.channels, size, "the scan");
    device_.copy(result_.voxels, part, start);
    return part;
  }

  void crop_to_labels(const std::vector<int>& labels) {
    if (!result_.space) fail_as_array();
    result_.space->orientation();  // fails if the affine is of no use
    const auto box = previous_->box_of(labels);
    result_.is_empty = !box;
    if (!box) return say("crop", "to nothing: the previous stage found none of the labels");
    Index3 start;
    Index3 size;
    for (int axis = 0; axis < 3; ++axis) {
      const auto extent = static_cast<double>(result_.voxels.extents[axis]);
      const auto margin = static_cast<int64_t>(
          std::min(recipe_.crop_margin / static_cast<float>(result_.spacing[axis]), extent));
      start[axis] = std::max<int64_t>((*box)[0][axis] - margin, 0);
      size[axis] =
          std::min((*box)[1][axis] + 1 + margin, result_.voxels.extents[axis]) - start[axis];
    }
    follow_part(start, size);
    if (recipe_.added_channels() == 0 && --crops_left_ == 0) previous_.reset();
    result_.voxels = result_.voxels.part(start, size);
    say("crop", text("to the {} voxels around the previous stage's labels", to_text(size)));
  }

  void truncate() {
    constexpr float kLargest = 2e9F;
    for (const voxels::Facts& channel : facts()) {
      if (channel.lowest < -kLargest || channel.highest > kLargest)
        fail("its values run from {:g} to {:g}, which 32-bit integers cannot hold", channel.lowest,
             channel.highest);
    }
    if (std::ranges::all_of(facts_, [](const auto& channel) { return channel.fractions == 0; }))
      return;
    const Grid& volume = result_.voxels;
    const Grid whole = device_.allocate(DType::kI32, volume.channels, volume.extents, "the scan");
    device_.copy(volume, whole);
    device_.copy(whole, volume);
    facts_.clear();
    say("truncate", "to whole numbers, toward 0");
  }

  // For all but the voxels themselves.
  void follow_part(const Index3& start, const Index3& size) {
    for (int axis = 0; axis < 3; ++axis)
      keep_within(result_.way_back[axis], static_cast<int>(start[axis]),
                  static_cast<int>(size[axis]));
    if (previous_) previous_->take_part(start, size);
    facts_.clear();
  }

  void normalise_channels(const std::vector<Intensity>& rules) {
    for (std::string& what : normalise(device_, result_.voxels, facts(), rules, reporter_))
      say("intensity", std::move(what));
    facts_.clear();
  }

  void resample(const Recipe& own) {
    if (!result_.space) fail_as_array();
    result_.space->orientation();  // fails if the affine is of no use
    const Resampling resampling(own, result_.voxels.extents, result_.spacing);
    constexpr double kLargestCosine = 1e-3;
    if (recipe_.reader == Reader::kMonai && resampling.resampler() == Resampler::kMonai &&
        is_sheared(result_.space->affine, kLargestCosine)) {
      fail(
          "its axes are not at right angles, and MONAI would straighten it as it resamples; give a "
          "straightened scan, or add --reader nibabel to resample along its own axes");
    }
    result_.spacing = resampling.spacing();
    if (resampling.changes_anything()) follow(resampling);
    if (resampling.resampler() == Resampler::kZoom && resampling.changes_spacing()) truncate();
  }

  void follow(const Resampling& resampling) {
    for (int axis = 0; axis < 3; ++axis) {
      // This is the only resampling, so until now each place is a whole voxel.
      const std::vector<voxels::Between> places = resampling.way_back(axis);
      for (voxels::Between& place : result_.way_back[axis].places) {
        place = places[place.low];
        if (recipe_.inverted < Inverted::kLabels) continue;
        // PyTorch rounds a half to the even voxel.
        const bool is_high = place.fraction == 0.5F ? place.low % 2 == 1 : place.fraction > 0.5F;
        const int nearest = is_high ? place.high : place.low;
        place = {nearest, nearest, 0};
      }
    }
    result_.voxels = resampling.apply(device_, std::move(result_.voxels));
    if (previous_) previous_->resample(resampling);
    facts_.clear();
    say("spacing", resampling.to_text());
  }

  void add_label_channels(const std::vector<int>& labels) {
    result_.voxels = previous_->appended_to(result_.voxels, labels);
    say("channels", text("{} more, of the previous stage's labels", labels.size()));
  }

  // As MONAI's ResizeWithPadOrCrop rounds.
  void resize(const Index3& size) {
    const Index3 extents = result_.voxels.extents;
    if (size == extents) return;
    Index3 start;
    for (int axis = 0; axis < 3; ++axis) {
      start[axis] = size[axis] < extents[axis] ? (extents[axis] / 2) - (size[axis] / 2)
                                               : -((size[axis] - extents[axis]) / 2);
    }
    follow_part(start, size);
    for (int axis = 0; axis < 3; ++axis) {
      if (recipe_.crop_to_size || keeps_all_but_zeros(axis)) continue;
      fail(
          "--size {} would drop a part of its {} voxels that is not 0, and label it background; "
          "use --window in its place, or add --crop-to-size",
          to_text(size), to_text(extents));
    }
    result_.voxels = padded_part(start, size);
    say("size", text("from {} to {}, about the centre", to_text(extents), to_text(size)));
  }

  bool keeps_all_but_zeros(int axis) const {
    const WayBack& way = result_.way_back[axis];
    return not_zero_.first[axis] >= way.first &&
           not_zero_.last[axis] < way.first + std::ssize(way.places);
  }

  void keep_within(WayBack& way, int start, int size) const {
    std::vector<voxels::Between> kept;
    for (const auto& [low, high, fraction, share] : way.places) {
      // MONAI pads the scores with zeros, and then interpolates across the rim.
      if (recipe_.inverted != Inverted::kNone && low != high &&
          (high == start || high == start + size)) {
        const int rim = high == start ? 0 : size - 1;
        kept.push_back({rim, rim, 0, share * (high == start ? fraction : 1 - fraction)});
        continue;
      }
      const int nearest = (fraction < 0.5F ? low : high) - start;
      if (nearest < 0) ++way.first;
      if (nearest < 0 || nearest >= size) continue;
      kept.push_back({std::max(low - start, 0), std::min(high - start, size - 1), fraction, share});
    }
    if (kept.empty()) fail("a crop or --size keeps none of its voxels; give a larger one");
    way.places = std::move(kept);
  }

  VoxelDevice& device_;
  const Recipe& recipe_;
  const Reporter& reporter_;
  Prepared result_;
  std::optional<PreviousLabels> previous_;  // while a step may still need them
  int64_t crops_left_ = std::ranges::count(recipe_.steps, Step::Kind::kCropToLabels, &Step::kind);
  voxels::Facts not_zero_ = voxels::Facts::none();  // its box, in any channel as it was read
  std::vector<voxels::Facts> facts_;  // of each channel; empty once they are out of date
};

}  // namespace

Grid in_model_order(const Grid& in_file_order, const std::array<WayBack, 3>& axes) {
  Grid result =
      in_file_order.permuted({2 - axes[0].file.axis, 2 - axes[1].file.axis, 2 - axes[2].file.axis});
  for (int axis = 0; axis < 3; ++axis) {
    if (axes[axis].file.is_reversed) result = result.flipped(axis);
  }
  return result;
}

Grid Prepared::kept_part(const Grid& in_file_order) const {
  const auto& [z, y, x] = way_back;
  return in_model_order(in_file_order, way_back)
      .part({z.first, y.first, x.first},
            {std::ssize(z.places), std::ssize(y.places), std::ssize(x.places)});
}

Prepared prepare(VoxelDevice& device, ScanFiles scan, const std::optional<Tensor>& previous,
                 const Recipe& recipe, std::optional<double> nan_as, const Reporter& reporter) {
  const std::string path = scan.paths.at(0);
  try {
    return Preparation(device, recipe, reporter).run(std::move(scan), previous, nan_as);
  } catch (const Error& error) {
    fail(error.kind(), "the scan \"{}\": {}", path, error.what());
  }
}

std::string to_text(const Index3& extents) {
  return text("{}x{}x{}", extents[0], extents[1], extents[2]);
}

}  // namespace cuboid
