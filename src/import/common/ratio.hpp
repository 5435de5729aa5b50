#pragma once

#include <optional>
#include <vector>

#include "base/dtype.hpp"
#include "ir/dim.hpp"

namespace cuboid::importer {

// One element of a tensor that was computed from shapes. Exporters do that arithmetic in floats
// as well, so it is an exact fraction. The denominator is positive, and 1 for integers and bools.
struct Ratio {
  Dim numerator;
  Dim denominator = 1;

  bool is_constant() const { return numerator.is_constant() && denominator.is_constant(); }
  bool is_whole() const { return denominator == Dim(1); }
  double real() const;  // of a constant
};

using Ratios = std::vector<Ratio>;

Ratio reduced(const Dim& numerator, const Dim& denominator);

// The plainest fraction that rounds to `value` in `type`: 0.7f is 7/10, as the model's author
// meant it, so that floor(10 * 0.7f) is 7. Empty for values too large, too small or not finite.
std::optional<Ratio> plainest_ratio(double value, DType type);

}  // namespace cuboid::importer
