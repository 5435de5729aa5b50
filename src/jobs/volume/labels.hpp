#pragma once

#include <optional>
#include <string>

#include "base/tensor.hpp"

namespace cuboid {

struct Labels {
  Tensor values;     // uint8 or uint16, [k, j, i]
  std::string rule;  // how the scores became labels
};

// `scores` has one value per class and voxel of the grid `kji`. Several classes are arg-maxed. One
// class is thresholded, unless it holds whole numbers, which are labels already.
Labels to_labels(const Tensor& scores, const Extents& kji, bool channels_last,
                 std::optional<double> threshold);

}  // namespace cuboid
