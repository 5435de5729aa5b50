#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "base/tensor.hpp"

// How closely a quantised network's outputs follow those of the float network.
namespace cuboid::calibration {

// What one output means to its user.
struct Meaning {
  enum class Kind : uint8_t { kValues, kLabelMap, kClasses };
  std::string name;
  Kind kind = Kind::kValues;
  int axis = 1;                     // of the scores, unless the output is integers already
  std::optional<double> threshold;  // of each channel of a map; none: the largest wins
  bool are_probabilities = false;
};

// By the shapes of a run's first input and of the output.
Meaning meaning_of(std::string name, const Extents& input, const Tensor& output,
                   bool are_probabilities);

// What a comparison needs of an output, which for a map is far less than its scores.
struct Digest {
  Digest(const Tensor& output, const Meaning& meaning);

  std::vector<float> values;  // an even sample of a large output's
  std::vector<uint16_t> labels;
  std::vector<float> probabilities;  // of classes
};

// Of one output, over some samples.
class Agreement {
 public:
  Agreement(Meaning meaning, std::optional<double> tolerance);

  void add(const Digest& expected, const Digest& actual);
  double error() const;  // the root mean square of the differences, over that of the values
  // What layers are ranked by: that, or for classes the Hellinger distance of their probabilities,
  // since the many unlikely classes would decide the error.
  double harm() const;
  bool holds() const;
  std::string text() const;  // "lowest Dice 0.9971 (at least 0.993), ..."
  Json json() const;

 private:
  struct Overlap {
    int64_t both = 0;
    int64_t either = 0;  // the voxels in one map, plus those in the other

    double dice() const;
  };
  // A measured figure, which must lie on one side of a bound.
  struct Figure {
    const char* key;
    const char* words;
    double value;
    double bound;
    bool is_least;
  };

  std::vector<Figure> figures() const;

  Meaning meaning_;
  std::optional<double> tolerance_;
  double squared_differences_ = 0;
  double squared_values_ = 0;
  double moved_probability_ = 0;
  double squared_distances_ = 0;
  int64_t labels_ = 0;
  std::vector<Overlap> overlaps_;  // by label
};

}  // namespace cuboid::calibration
