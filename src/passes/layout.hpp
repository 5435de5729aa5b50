#pragma once

#include <optional>
#include <vector>

#include "ir/dim.hpp"

namespace cuboid::passes {

using Permutation = std::vector<int>;

// How a tensor is stored: its axis i is axis layout[i] of the stored one. So it is the stored
// tensor under Transpose{layout}.
using Layout = Permutation;

Permutation identity(size_t rank);
bool is_identity(const Permutation& permutation);

// result[i] = values[permutation[i]]
template <typename T>
std::vector<T> gathered(const std::vector<T>& values, const Permutation& permutation) {
  std::vector<T> result;
  for (const int axis : permutation) result.push_back(values[axis]);
  return result;
}

// result[permutation[i]] = values[i]
template <typename T>
std::vector<T> scattered(const std::vector<T>& values, const Permutation& permutation) {
  std::vector<T> result(values.size());
  for (size_t i = 0; i < values.size(); ++i) result[permutation[i]] = values[i];
  return result;
}

Permutation inverse(const Permutation& permutation);

// Whether the two layouts put the elements of `shape` in the same order.
bool same_element_order(const Shape& shape, const Layout& a, const Layout& b);
// Whether Transpose{permutation} leaves the elements of an input of `shape` where they are.
bool moves_only_unit_axes(const Shape& shape, const Permutation& permutation);

// The layout that a tensor has after a reshape that moves no element. There is none when the
// reshape joins axes that are not stored side by side.
std::optional<Layout> layout_after_reshape(const Shape& from, const Layout& layout,
                                           const Shape& to);

}  // namespace cuboid::passes
