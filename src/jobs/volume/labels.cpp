#include "jobs/volume/labels.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.hpp"
#include "jobs/arrays/convert.hpp"

namespace cuboid {
namespace {

constexpr int kLargestLabel = UINT16_MAX;

template <typename Rule>
Tensor label_each(const Extents& kji, int64_t largest, Rule label_of) {
  const auto fill = [&]<typename T>(DType type, T /*element*/) {
    Tensor labels(type, kji);
    T* values = labels.mutable_data<T>();
    for (int64_t i = 0; i < labels.count(); ++i) values[i] = static_cast<T>(label_of(i));
    return labels;
  };
  return largest <= UINT8_MAX ? fill(DType::kU8, uint8_t{}) : fill(DType::kU16, uint16_t{});
}

Labels arg_max(std::span<const float> scores, const Extents& kji, bool channels_last) {
  const int64_t voxels = element_count(kji);
  const int64_t classes = std::ssize(scores) / voxels;
  if (classes > kLargestLabel + 1) fail("it has {} classes, more than a label map holds", classes);
  const int64_t class_stride = channels_last ? 1 : voxels;
  const int64_t voxel_stride = channels_last ? classes : 1;
  const auto best_class = [&](int64_t voxel) {
    const float* own = &scores[voxel * voxel_stride];
    int64_t best = 0;
    for (int64_t other = 1; other < classes; ++other) {
      if (own[other * class_stride] > own[best * class_stride]) best = other;
    }
    return best;
  };
  return {label_each(kji, classes - 1, best_class), text("arg-max over {} classes", classes)};
}

Labels above(std::span<const float> scores, const Extents& kji, double threshold,
             std::string_view kind) {
  return {label_each(kji, 1, [&](int64_t voxel) { return scores[voxel] > threshold; }),
          text("one channel of {}, above {:g}", kind, threshold)};
}

// The model does not say what its one channel means, so the values must.
Labels from_one_channel(std::span<const float> scores, const Extents& kji, bool is_integral) {
  const auto [lowest, highest] = std::ranges::minmax(scores);
  const bool whole = std::ranges::all_of(scores, [](float x) { return x == std::floor(x); });
  if (whole && lowest >= 0 && highest <= kLargestLabel) {
    return {label_each(kji, std::lround(highest), [&](int64_t voxel) { return scores[voxel]; }),
            "the model's own labels"};
  }
  if (!is_integral && lowest >= 0 && highest <= 1) return above(scores, kji, 0.5, "probabilities");
  if (!is_integral && lowest < 0) return above(scores, kji, 0, "logits");
  fail(
      "its one channel runs from {:g} to {:g}, which is neither probabilities, logits nor labels; "
      "say where to cut with --threshold",
      lowest, highest);
}

}  // namespace

Labels to_labels(const Tensor& scores, const Extents& kji, bool channels_last,
                 std::optional<double> threshold) {
  const Tensor floats = converted(scores, DType::kF32);
  const std::span values(floats.data<float>(), floats.count());
  // -inf is the logarithm of a probability of 0, but +inf and NaN come only from a fault.
  const auto faults = std::ranges::count_if(values, [](float x) { return !(x < INFINITY); });
  if (faults > 0) {
    fail("{} of its values are NaN or infinite; check --intensity, or try --precision fp32",
         faults);
  }
  if (floats.count() > element_count(kji)) {
    if (threshold) fail("it has several channels, and --threshold is for one; drop the option");
    return arg_max(values, kji, channels_last);
  }
  if (threshold) return above(values, kji, *threshold, "scores");
  return from_one_channel(values, kji, !is_float(scores.type()));
}

}  // namespace cuboid
