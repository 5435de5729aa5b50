#pragma once

#include <optional>
#include <vector>

#include "ir/quantised.hpp"
#include "passes/rewriter.hpp"

namespace cuboid::passes {

// An operand of a layer: a Dequantize of 8 bits with one zero point, perhaps moved.
struct Dequantised {
  Levels levels;
  std::vector<Op> moves;  // the Transposes and Reshapes that follow
  Tensor scale;
  std::optional<int> scale_axis;  // after those; none for a single scale
  Origin origin;
};

std::optional<Dequantised> dequantised(const Rewriter& edit, ValueId value, int most_moves = 4);
ValueId add_moved_levels(Rewriter& edit, const Dequantised& operand, const Origin& origin);

}  // namespace cuboid::passes
