#pragma once

#include <string>

#include "base/tensor.hpp"
#include "jobs/volume/recipe.hpp"

namespace cuboid {

struct PieceRules {
  bool joins_corners = true;  // else a piece's voxels touch by their faces
  double voxel_ml = 0;        // 0 where that is not known
};

// Turns some voxels of a label map into background, and says what it did.
std::string clean_up(Tensor& labels, const Cleanup& step, const PieceRules& rules);

}  // namespace cuboid
