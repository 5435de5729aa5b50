#include "jobs/volume/intensity.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"

namespace cuboid {
namespace {

using enum Intensity::Kind;

std::string apply_fixed(voxels::Rescale& step, const Intensity& rule) {
  step.shift = static_cast<float>(rule.shift);
  step.divisor = static_cast<float>(rule.divisor);
  if (!rule.bounds && rule.shift == 0) return text("divided by {:g}", rule.divisor);
  if (!rule.bounds) return text("less {:g}, divided by {:g}", rule.shift, rule.divisor);
  step.lowest = static_cast<float>((*rule.bounds)[0]);
  step.highest = static_cast<float>((*rule.bounds)[1]);
  return text("ct: clipped to {:g} to {:g}, less {:g}, divided by {:g}", step.lowest, step.highest,
              rule.shift, rule.divisor);
}

// As in MONAI.
double value_of_blank(const Intensity& rule, const voxels::Facts& facts) {
  return rule.range[0] == 0 ? 0 : rule.range[0] * facts.lowest;
}

std::string apply_measured(voxels::Rescale& step, const Intensity& rule,
                           const voxels::Facts& facts) {
  const Intensity::Kind kind = rule.kind;
  if (facts.count == 0) return "nothing: every voxel is 0";
  if (kind == kMinMax) {
    const auto [low, high] = rule.range;
    const bool varies = facts.highest > facts.lowest;
    if (varies) step.divisor = static_cast<float>((facts.highest - facts.lowest) / (high - low));
    step.shift = static_cast<float>(facts.lowest -
                                    (varies ? low * step.divisor : value_of_blank(rule, facts)));
    return text("minmax: {:g} to {:g} become {:g} to {:g}", facts.lowest, facts.highest, low, high);
  }
  const auto count = static_cast<double>(facts.count);
  const double mean = facts.sum / count;
  const double deviation = std::sqrt(std::max((facts.squares / count) - (mean * mean), 0.0));
  step.shift = static_cast<float>(mean);
  if (facts.highest > facts.lowest && deviation > 0) step.divisor = static_cast<float>(deviation);
  return text("zscore{}: mean {:g}, deviation {:g}",
              kind == kZScore ? "" : (kind == kZScoreInMask ? " in the mask" : " of what is not 0"),
              mean, deviation);
}

bool is_measured(const Intensity& rule) { return rule.kind != kNone && rule.kind != kFixed; }

}  // namespace

Tensor body_mask(VoxelDevice& device, const Grid& volume) {
  enum : uint8_t { kOutside, kInside, kZero };
  const Index3 extents = volume.extents;
  const Index3 strides = {extents[1] * extents[2], extents[2], 1};
  Tensor mask(DType::kU8, {extents[0], extents[1], extents[2]});
  auto* state = mask.mutable_data<uint8_t>();
  std::fill_n(state, mask.count(), kZero);
  for (int64_t channel = 0; channel < volume.channels; ++channel) {
    const Tensor values = device.download(volume.channel(channel));
    for (int64_t i = 0; i < mask.count(); ++i) {
      if (values.data<float>()[i] != 0) state[i] = kInside;
    }
  }
  std::vector<int64_t> front;
  const auto reach = [&](int64_t voxel) {
    if (state[voxel] != kZero) return;
    state[voxel] = kOutside;
    front.push_back(voxel);
  };
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t block = strides[axis] * extents[axis];
    for (int64_t start = 0; start < mask.count(); start += block) {
      for (int64_t i = 0; i < strides[axis]; ++i) {
        reach(start + i);
        reach(start + block - strides[axis] + i);
      }
    }
  }
  // The border is done, so a step that wraps round an edge finds nothing new.
  while (!front.empty()) {
    for (const int64_t voxel : std::exchange(front, {})) {
      for (const int64_t stride : strides) {
        if (voxel >= stride) reach(voxel - stride);
        if (voxel + stride < mask.count()) reach(voxel + stride);
      }
    }
  }
  return mask;
}

voxels::Rescale unchanged(const Grid& channel) {
  return {.values = channel.view,
          .extents = {channel.extents[0], channel.extents[1], channel.extents[2]},
          .lowest = -INFINITY,
          .highest = INFINITY,
          .divisor = 1};
}

std::vector<std::string> normalise(VoxelDevice& device, const Grid& volume,
                                   const std::vector<voxels::Facts>& facts,
                                   const std::vector<Intensity>& rules, const Reporter& reporter) {
  if (rules.size() != 1 && std::ssize(rules) != volume.channels) {
    fail("it has {} channel(s), but the intensity rules are for {}; give one scan per channel",
         volume.channels, rules.size());
  }
  const auto is_blank = [](const voxels::Facts& own) { return own.lowest == own.highest; };
  if (std::ranges::all_of(facts, is_blank) && std::ranges::any_of(rules, is_measured)) {
    fail("every voxel is {:g}, so it cannot be normalised; check that the scan is not blank",
         facts[0].lowest);
  }
  const bool needs_mask = std::ranges::count(rules, kZScoreInMask, &Intensity::kind) > 0;
  const Grid mask = needs_mask
                        ? Grid::dense(device.upload(body_mask(device, volume).bytes(), "the mask"),
                                      DType::kU8, 1, volume.extents)
                        : Grid{};
  const auto selection_for = [&](const Intensity& rule) {
    return voxels::Selection{rule.kind == kZScoreOfNonzero,
                             rule.kind == kZScoreInMask ? mask.view : voxels::View{}};
  };
  const auto measure = [&](const Intensity& rule, int64_t channel) {
    const bool selects = rule.kind == kZScoreOfNonzero || rule.kind == kZScoreInMask;
    return selects ? device.survey(volume.channel(channel), selection_for(rule)) : facts[channel];
  };
  voxels::Facts pooled = voxels::Facts::none();
  for (int64_t i = 0; rules[0].is_pooled && i < volume.channels; ++i)
    pooled.add(measure(rules[0], i));
  std::vector<std::string> applied;
  for (int64_t i = 0; i < volume.channels; ++i) {
    const Intensity& rule = rules[rules.size() == 1 ? 0 : i];
    if (rule.kind == kNone) {
      applied.push_back(text("none: values stay {:g} to {:g}", facts[i].lowest, facts[i].highest));
      continue;
    }
    if (is_measured(rule) && !rule.is_pooled && is_blank(facts[i])) {
      reporter.warn(text("every voxel of channel {} is {:g}, so it becomes {:g}", i,
                         facts[i].lowest, value_of_blank(rule, facts[i])));
    }
    voxels::Rescale step = unchanged(volume.channel(i));
    step.selection = selection_for(rule);
    applied.push_back(is_measured(rule)
                          ? apply_measured(step, rule, rule.is_pooled ? pooled : measure(rule, i))
                          : apply_fixed(step, rule));
    device.run(step);
  }
  return applied;
}

}  // namespace cuboid
