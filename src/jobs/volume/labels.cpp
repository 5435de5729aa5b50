#include "jobs/volume/labels.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace cuboid {
namespace {

constexpr int64_t kStagedLogitsBytes = 32 << 20;

DType type_for(int64_t largest_label) {
  return largest_label <= UINT8_MAX ? DType::kU8 : DType::kU16;
}

}  // namespace

Labeller::Labeller(VoxelDevice& device, const Prepared& prepared, const Index3& kji,
                   const Labelling& labelling, ScoreFiles* logits)
    : device_(device),
      prepared_(prepared),
      labelling_(labelling),
      classes_(labelling.classes),
      logits_(logits) {
  for (int axis = 0; axis < 3; ++axis) {
    places_[axis] = prepared.way_back[axis].places;
    for (voxels::Between& place : places_[axis]) {
      const int nearest = place.fraction < 0.5F ? place.low : place.high;
      if (place.low == place.high) place.fraction = 0;
      if (labelling.are_labels) place = {nearest, nearest, 0, place.share < 0.5F ? 0.0F : 1.0F};
      interpolates_ |= place.fraction != 0;
    }
    device_places_[axis] = device.upload(places_[axis]);
  }
  DType type = labelling.are_labels ? DType::kF32 : type_for(classes_ - 1);
  if (!labelling.regions.empty()) {
    regions_ = device.upload(labelling.regions);
    if (!labelling.order.empty()) order_ = device.upload(labelling.order);
    type = type_for(std::ranges::max(labelling.regions));
  }
  findings_ =
      device.allocate(DType::kI32, 1, {1, 1, sizeof(voxels::Findings) / sizeof(int)}, "flags");
  device.clear(findings_);
  result_ = device.allocate(type, 1, kji, "the labels");
  device.clear(result_);
  if (logits != nullptr) {
    const int64_t slice = std::ssize(places_[1]) * std::ssize(places_[2]);
    const int64_t voxels = std::clamp<int64_t>(
        kStagedLogitsBytes / 4 / classes_, std::ssize(places_[2]), slice * std::ssize(places_[0]));
    staged_logits_ = device.allocate(DType::kF32, classes_, {1, 1, voxels}, "the logits");
    if (prepared.kept_part(result_).count() < result_.count()) logits->fill(labelling.background);
  }
  if (device.is_host() || labelling.are_labels) return;
  // Touching so many new pages takes longer than the copy, so it is done while the GPU works.
  host_result_ = std::async(std::launch::async,
                            [type, kji] { return Tensor(type, {kji[0], kji[1], kji[2]}); });
}

voxels::Label Labeller::step_for(const ScoreSums& scores, const Index3& start,
                                 const Index3& size) const {
  voxels::Label step{.sums = scores.sums.view,
                     .weights = scores.weights,
                     .ring = scores.sums.extents[0],
                     .interpolates = interpolates_,
                     .extents = {classes_, size[0], size[1], size[2]},
                     .regions = regions_.get(),
                     .order = order_.get(),
                     .threshold = static_cast<float>(labelling_.threshold),
                     .findings = static_cast<voxels::Findings*>(findings_.view.origin)};
  for (int axis = 0; axis < 3; ++axis) {
    step.corner[axis] = scores.corner[axis];
    step.places[axis] = device_places_[axis].get() + start[axis];
  }
  return step;
}

void Labeller::activate(const ScoreSums& scores, int64_t first_slice, int64_t slices) {
  if (!labelling_.activates) return;
  const auto [ring, height, width] = scores.sums.extents;
  device_.run(voxels::Activate{.sums = scores.sums.view,
                               .weights = scores.weights,
                               .extents = {classes_, slices, height, width},
                               .first_slice = first_slice,
                               .ring = ring,
                               .is_sigmoid = !labelling_.regions.empty()});
}

void Labeller::label(const ScoreSums& scores, const Index3& start, const Index3& size) {
  voxels::Label step = step_for(scores, start, size);
  (result_.type() == DType::kF32 ? step.scores : step.labels) =
      prepared_.kept_part(result_).part(start, size).view;
  device_.run(step);
  if (logits_ != nullptr) write_logits(scores, start, size);
}

void Labeller::write_logits(const ScoreSums& scores, const Index3& start, const Index3& size) {
  if (element_count(size) > staged_logits_.extents[2]) {
    // Halve an axis that is not the file's fastest, so that the pieces written stay long.
    int axis = 0;
    const auto slowness = [&](int each) {
      return size[each] > 1 ? prepared_.way_back[each].file.axis : -1;
    };
    for (int other = 1; other < 3; ++other) axis = slowness(other) > slowness(axis) ? other : axis;
    Index3 first_half = size;
    Index3 second_half = size;
    Index3 middle = start;
    first_half[axis] /= 2;
    second_half[axis] -= first_half[axis];
    middle[axis] += first_half[axis];
    write_logits(scores, start, first_half);
    write_logits(scores, middle, second_half);
    return;
  }
  Index3 file_start;
  Index3 file_size;
  for (int axis = 0; axis < 3; ++axis) {
    const WayBack& way = prepared_.way_back[axis];
    const int in_file = 2 - way.file.axis;
    const int64_t first = way.first + start[axis];
    file_size[in_file] = size[axis];
    file_start[in_file] =
        way.file.is_reversed ? result_.extents[in_file] - first - size[axis] : first;
  }
  const Grid staged = Grid::dense(staged_logits_.memory, DType::kF32, classes_, file_size);
  voxels::Label step = step_for(scores, start, size);
  step.scores = in_model_order(staged, prepared_.way_back).view;
  device_.run(step);
  logits_->write_box(device_.download(staged), file_start);
}

Tensor Labeller::own_labels() {
  const voxels::Facts facts = device_.survey(prepared_.kept_part(result_));
  if (facts.fractions != 0 || facts.lowest < 0 || facts.highest > kLargestLabel) {
    fail(
        "the model's one channel runs from {:g} to {:g}, but labels are whole numbers from 0 to "
        "{}; say where to cut it with --threshold",
        facts.lowest, facts.highest, kLargestLabel);
  }
  const Grid labels =
      device_.allocate(type_for(std::lround(facts.highest)), 1, result_.extents, "the labels");
  device_.copy(result_, labels);
  return device_.download(labels);
}

Tensor Labeller::finish() {
  voxels::Findings findings{};
  std::memcpy(&findings, device_.download(findings_).bytes().data(), sizeof findings);
  if (findings.not_finite != 0) {
    fail("the model gives NaN or infinite scores; check --intensity, or try --precision fp32");
  }
  const Extents kji(result_.extents.begin(), result_.extents.end());
  if (labelling_.are_labels) return own_labels().reshaped(kji);
  if (device_.is_host()) return device_.download(result_).reshaped(kji);
  Tensor labels = host_result_.get();
  device_.device().download(labels.mutable_data<void>(), result_.view.origin,
                            std::ssize(labels.bytes()));
  return labels;
}

}  // namespace cuboid
