#pragma once

#include <optional>
#include <vector>

#include "passes/rewriter.hpp"

namespace cuboid::passes {

// x * scale + shift in float32, with finite constants that vary along at most one axis of x.
struct Affine {
  ValueId x = 0;
  std::optional<int> axis;
  std::vector<double> scale;  // one per position on the axis, or one without an axis
  std::vector<double> shift;
  Origin origin;

  bool scales() const;
  bool shifts() const;
  // The same, written out for `extent` positions along `new_axis`, each value repeated to fit.
  Affine spread(int new_axis, int64_t extent) const;
};

// A Map that is affine in its only input that is not a constant, and keeps that input's shape.
std::optional<Affine> as_affine(const Rewriter& edit, const Node& node);
// `outer` after the affine Map that makes its x, if there is one that it can absorb.
std::optional<Affine> with_inner_affine(const Rewriter& edit, const Affine& outer);

// Leaves out a scale of 1 and a shift of 0.
ValueId add_affine(Rewriter& edit, const Affine& affine);

}  // namespace cuboid::passes
