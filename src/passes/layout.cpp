#include "passes/layout.hpp"

#include <algorithm>
#include <numeric>

namespace cuboid::passes {
namespace {

// The axes that are not known to have extent 1, from the outermost stored to the innermost.
std::vector<int> long_axes(const Shape& shape, const Layout& layout) {
  std::vector<int> axes = inverse(layout);
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  return axes;
}

// Axes before and after a reshape that hold the same elements.
struct AxisGroup {
  std::vector<int> from;
  std::vector<int> to;
};

std::vector<AxisGroup> axis_groups(const Shape& from, const Shape& to) {
  const std::vector<int> to_axes = long_axes(to, identity(to.size()));
  Shape to_counts;  // of the elements up to and with each axis
  for (const int axis : to_axes) {
    to_counts.push_back(to_counts.empty() ? to[axis] : to_counts.back() * to[axis]);
  }

  std::vector<AxisGroup> groups(1);
  Dim count = 1;
  std::ptrdiff_t taken = 0;
  for (const int axis : long_axes(from, identity(from.size()))) {
    groups.back().from.push_back(axis);
    count = count * from[axis];
    const auto match = std::find(to_counts.begin() + taken, to_counts.end(), count);
    if (match == to_counts.end()) continue;
    const std::ptrdiff_t end = match - to_counts.begin() + 1;
    groups.back().to.assign(to_axes.begin() + taken, to_axes.begin() + end);
    taken = end;
    groups.emplace_back();
  }
  // What is left on either side is equal by the reshape's requirement.
  groups.back().to.assign(to_axes.begin() + taken, to_axes.end());
  if (groups.back().from.empty() && groups.back().to.empty()) groups.pop_back();
  return groups;
}

}  // namespace

Permutation identity(size_t rank) {
  Permutation permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

bool is_identity(const Permutation& permutation) {
  return std::is_sorted(permutation.begin(), permutation.end());
}

Permutation inverse(const Permutation& permutation) {
  return scattered(identity(permutation.size()), permutation);
}

bool same_element_order(const Shape& shape, const Layout& a, const Layout& b) {
  return long_axes(shape, a) == long_axes(shape, b);
}

bool moves_only_unit_axes(const Shape& shape, const Permutation& permutation) {
  return same_element_order(shape, inverse(permutation), identity(shape.size()));
}

std::optional<Layout> layout_after_reshape(const Shape& from, const Layout& layout,
                                           const Shape& to) {
  if (element_count(from) == 0) return std::nullopt;
  const std::vector<int> stored = long_axes(from, layout);
  std::vector<AxisGroup> groups = axis_groups(from, to);
  for (const AxisGroup& group : groups) {
    const auto run =
        std::search(stored.begin(), stored.end(), group.from.begin(), group.from.end());
    if (group.from.empty() || run == stored.end()) return std::nullopt;
  }
  std::sort(groups.begin(), groups.end(), [&](const AxisGroup& a, const AxisGroup& b) {
    return layout[a.from[0]] < layout[b.from[0]];
  });

  std::vector<int> order;
  for (const AxisGroup& group : groups) order.insert(order.end(), group.to.begin(), group.to.end());
  // A unit axis can go anywhere: it follows the axis before it.
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    if (to[axis] != 1) continue;
    order.insert(axis == 0 ? order.begin() : std::find(order.begin(), order.end(), axis - 1) + 1,
                 axis);
  }
  return inverse(order);
}

}  // namespace cuboid::passes
