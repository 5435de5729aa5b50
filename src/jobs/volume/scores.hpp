#pragma once

#include <span>
#include <vector>

#include "jobs/volume/network.hpp"
#include "jobs/volume/recipe.hpp"

namespace cuboid {

constexpr int64_t kLargestLabel = UINT16_MAX;

// How a model's outputs become labels. It is settled before any scan is looked at.
struct Labelling {
  int64_t classes = 0;                   // the output's channels
  ScoreKind kind = ScoreKind::kUnknown;  // known if scores are written
  bool are_labels = false;               // its one channel holds them already
  std::vector<int> regions;  // the label that each channel gives above `threshold`; none: arg-max
  std::vector<int> order;    // of the regions, where a later one wins; none: the channels'
  bool activates = false;    // logits become probabilities before they go back to the scan's grid
  double threshold = 0;
  std::vector<float> background;  // the scores of a voxel that the model never saw
  std::string rule;               // in words
};

// The networks are bound. Fails if neither their graphs nor the recipe say what is needed.
Labelling labelling_for(std::span<const WindowNetwork> networks, const Recipe& recipe,
                        bool writes_scores);

// Fails unless they name the labels that the model gives.
LabelNames checked_names(const LabelNames& names, const Labelling& labelling);

}  // namespace cuboid
