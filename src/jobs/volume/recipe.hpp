#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

// What a model needs done to a scan. Triples are in the order of the model's axes.
struct Recipe {
  std::string orient;  // where i, j and k should point; empty: as they do
  std::string axes = "kji";
  bool crop_nonzero = false;
  std::vector<Intensity> intensity = {{}};  // for each channel, or one for all
  std::array<double, 3> spacing = {};       // in mm; 0 keeps an axis as it is
  std::optional<std::array<int64_t, 3>> size;
  std::vector<int64_t> window;  // two extents for a 2-D model; empty: the model's, or the volume
  Rule rule = Rule::kMonai;
  std::optional<double> overlap;  // this and the next: the rule's by default
  std::optional<Blending> blend;
  std::array<bool, 3> mirror = {};
  std::optional<double> threshold;
  std::vector<int> regions;  // the label that each output channel gives; later ones win

  bool operator==(const Recipe&) const = default;
  double overlap_or_default() const { return overlap.value_or(rule == Rule::kMonai ? 0.25 : 0.5); }
  Blending blend_or_default() const {
    return blend.value_or(rule == Rule::kMonai ? Blending::kConstant : Blending::kGaussian);
  }
};

// A recipe as it is typed and stored: the flags' names and values. So one can lie over another.
using RecipeSettings = std::map<std::string, std::string, std::less<>>;

std::vector<std::string> recipe_keys();
// Fails with what the key's value should be.
void set_in_recipe(Recipe& recipe, std::string_view key, std::string_view value);

}  // namespace cuboid
