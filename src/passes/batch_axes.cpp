#include "passes/batch_axes.hpp"

#include <algorithm>

namespace cuboid::passes {

Shape batch_of(const Shape& matrices) { return {matrices.begin(), matrices.end() - 2}; }

Shape with_matrices(Shape batch, const Dim& rows, const Dim& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

bool have_same_matrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

std::optional<Shape> common_split(const Shape& a, const Shape& b) {
  Shape left = a;
  Shape right = b;
  Shape split;
  const auto divides = [](const Dim& part, const Dim& whole) {
    return part != 0 && floor_div(whole, part) * part == whole;
  };
  while (true) {
    std::erase(left, Dim(1));
    std::erase(right, Dim(1));
    if (left.empty() && right.empty()) return split;
    if (left.empty() || right.empty()) return std::nullopt;
    if (!divides(left.back(), right.back())) std::swap(left, right);
    if (!divides(left.back(), right.back())) return std::nullopt;
    split.insert(split.begin(), left.back());
    right.back() = floor_div(right.back(), left.back());
    left.pop_back();
  }
}

std::optional<Shape> in_split(const Shape& own, const Shape& batch, const Shape& split) {
  Shape result;
  for (size_t axis = 0; axis < batch.size(); ++axis) {
    for (Dim covered = 1; covered != batch[axis];) {
      if (result.size() == split.size()) return std::nullopt;
      const Dim& extent = split[result.size()];
      covered = covered * extent;
      result.push_back(own[axis] == 1 ? Dim(1) : extent);
    }
  }
  return result.size() == split.size() ? std::optional(result) : std::nullopt;
}

}  // namespace cuboid::passes
