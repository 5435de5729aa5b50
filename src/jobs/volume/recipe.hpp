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

  bool operator==(const Intensity&) const = default;
};

enum class Rule : uint8_t { kMonai, kNnUnet };  // whose resampling, windows and weights
enum class Blending : uint8_t { kConstant, kGaussian };

struct Mirrors {
  bool is_all = false;
  std::vector<int> axes;  // of the model's spatial ones; negative from the last

  bool operator==(const Mirrors&) const = default;
};

// What a model needs done to a scan. Triples are in the order of the model's axes.
struct Recipe {
  std::string orient;  // where i, j and k should point; empty: as they do
  Reader reader = Reader::kUnnamed;
  std::string axes;
  bool crop_nonzero = false;
  std::vector<Intensity> intensity;    // for each channel, or one for all
  std::array<double, 3> spacing = {};  // in mm; 0 keeps an axis as it is
  std::optional<std::array<int64_t, 3>> size;
  bool crop_to_size = false;    // else `size` may drop only zeros
  std::vector<int64_t> window;  // two extents for a 2-D model; empty: the model's, or the volume
  Rule rule = Rule::kMonai;
  std::optional<double> overlap;  // this and the next: the rule's by default
  std::optional<Blending> blend;
  Mirrors mirror;
  Mirrors allowed_mirrors = {.is_all = true};  // those of the model's training
  ScoreKind scores = ScoreKind::kUnknown;      // the graph says, unless this does
  std::optional<double> threshold;
  std::vector<int> regions;  // the label that each output channel gives; later ones win

  bool operator==(const Recipe&) const = default;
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

}  // namespace cuboid
