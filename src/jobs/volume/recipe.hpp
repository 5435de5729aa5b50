#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "recipes/document.hpp"
#include "recipes/score_kind.hpp"
#include "scans/geometry.hpp"

namespace cuboid {

struct Intensity {
  enum class Kind : uint8_t {
    kNone,
    kMinMax,
    kZScore,
    kZScoreOfNonzero,  // MONAI's: zeros stay zeros
    kZScoreInMask,     // nnU-Net's: within the body, which is what is not zero, with holes filled
    kFixed,            // (clamp(x, lowest, highest) - shift) / divisor
  };
  Kind kind = Kind::kNone;
  std::optional<std::array<double, 2>> bounds;
  double shift = 0;
  double divisor = 1;
  std::array<double, 2> range = {0, 1};  // that kMinMax gives
  bool is_pooled = false;                // measured over all channels together

  bool operator==(const Intensity&) const = default;
};

enum class Rule : uint8_t { kMonai, kNnUnet };  // whose resampling, windows and weights
enum class Resampler : uint8_t { kMonai, kNnUnet, kNnUnetTorch, kZoom };
enum class Blending : uint8_t { kConstant, kGaussian };

// What goes back to the scan's grid, as by MONAI's Invertd.
enum class Inverted : uint8_t { kNone, kScores, kProbabilities, kLabels, kCleanedLabels };

// The box of the voxels above 0.
struct Foreground {
  std::array<int64_t, 3> margin = {};  // in voxels
  bool pads = false;                   // else the margin ends with the volume

  bool operator==(const Foreground&) const = default;
};

struct Mirrors {
  bool is_all = false;
  std::vector<int> axes;  // of the model's spatial ones; negative from the last

  bool operator==(const Mirrors&) const = default;
};

// One step on the way from the scan to the network. It is named as the key that sets it.
struct Step {
  enum class Kind : uint8_t {
    kCropToLabels,
    kTruncate,
    kCropNonzero,
    kSpacing,
    kIntensity,
    kCropForeground,
    kLabelChannels,
    kSize
  };
  Kind kind = Kind::kCropNonzero;
  std::string value;  // empty: the recipe's own for that key

  bool operator==(const Step&) const = default;
};

// One step on the finished labels.
struct Cleanup {
  enum class Kind : uint8_t {
    kKeepLargest,  // of the pieces that the labels make together
    kDropSmall,    // each label's pieces of up to `ml`
    kKeepLabels,
  };
  Kind kind = Kind::kKeepLargest;
  std::vector<int> labels;  // for kDropSmall, none stands for all
  double ml = 0;

  bool operator==(const Cleanup&) const = default;
};

// What a model needs done to a scan. Triples are in the order of the model's axes.
struct Recipe {
  std::string orient;  // where i, j and k should point; empty: as they do
  Reader reader = Reader::kUnnamed;
  std::string axes;
  std::vector<Step> steps;       // in order, after the axes are turned
  std::vector<int> crop_labels;  // of the previous stage, whose box is kept
  double crop_margin = 0;        // around that box, in mm
  bool truncates = false;
  bool crop_nonzero = false;
  std::vector<Intensity> intensity;    // for each channel, or one for all
  std::array<double, 3> spacing = {};  // in mm; 0 keeps an axis as it is
  std::optional<Resampler> resampler;  // the rule's by default
  bool interpolates_thick_slices = false;
  std::optional<Foreground> crop_foreground;
  std::vector<int> label_channels;  // of the previous stage, each a further channel of 0 and 1
  std::optional<std::array<int64_t, 3>> size;
  bool crop_to_size = false;     // else `size` may drop only zeros
  std::vector<int64_t> window;   // two extents for a 2-D model; empty: the model's, or the volume
  bool pads_with_edges = false;  // a volume that is smaller than the window; else with zeros
  Rule rule = Rule::kMonai;
  std::optional<double> overlap;  // this and the next: the rule's by default
  std::optional<Blending> blend;
  bool sums_in_halves = false;
  Mirrors mirror;
  Mirrors allowed_mirrors = {.is_all = true};  // those of the model's training
  ScoreKind scores = ScoreKind::kUnknown;      // the graph says, unless this does
  std::optional<double> threshold;
  std::vector<int> regions;       // the label that each output channel gives; later ones win
  std::vector<int> region_order;  // the channels, for another order than theirs
  Inverted inverted = Inverted::kNone;
  std::vector<Cleanup> cleanup;
  bool joins_corners = true;  // else a piece's voxels touch by their faces
  std::vector<int> relabel;   // what the labels from 1 become in the whole that this is a part of
  size_t network = 0;         // of the model's

  bool operator==(const Recipe&) const = default;
  Recipe at(const Step& step) const;  // with the step's own value
  int64_t added_channels() const;
  bool takes_previous_labels() const;
  Resampler resampler_or_default() const {
    return resampler.value_or(rule == Rule::kMonai ? Resampler::kMonai : Resampler::kNnUnet);
  }
  // Of the three axes, of which a 2-D model has the last two. Fails if one is not allowed.
  std::array<bool, 3> mirrored() const;
  double overlap_or_default() const { return overlap.value_or(rule == Rule::kMonai ? 0.25 : 0.5); }
  Blending blend_or_default() const {
    return blend.value_or(rule == Rule::kMonai ? Blending::kConstant : Blending::kGaussian);
  }
};

std::vector<std::string> recipe_keys();
// Fails with what the key's value should be.
void set_in_recipe(Recipe& recipe, std::string_view key, std::string_view value);
// Fails naming a key that is unknown, or whose value is wrong.
Recipe recipe_of(const RecipeSettings& settings);
// For settings that nothing more will be laid over. Also fails if its keys and steps do not match.
Recipe whole_recipe_of(const RecipeSettings& settings);

}  // namespace cuboid
