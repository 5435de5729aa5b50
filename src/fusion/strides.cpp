#include "fusion/strides.hpp"

namespace cuboid::fusion {

std::optional<std::vector<Dim>> strides_after_reshape(const Shape& from,
                                                      const std::vector<Dim>& strides,
                                                      const Shape& to) {
  struct Run {
    Dim extent;
    Dim stride;
  };
  std::vector<Run> runs;  // outermost first
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 0) return std::nullopt;
    if (from[axis] == 1) continue;
    if (!runs.empty() && runs.back().stride == from[axis] * strides[axis]) {
      runs.back() = {runs.back().extent * from[axis], strides[axis]};
    } else {
      runs.push_back({from[axis], strides[axis]});
    }
  }
  std::vector<Dim> result(to.size(), 1);
  for (size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    if (runs.empty() || to[axis] == 0) return std::nullopt;
    const Run run = runs.back();
    runs.back() = {floor_div(run.extent, to[axis]), run.stride * to[axis]};
    if (runs.back().extent * to[axis] != run.extent) return std::nullopt;
    result[axis] = run.stride;
    if (runs.back().extent == 1) runs.pop_back();
  }
  return runs.empty() ? std::optional(result) : std::nullopt;
}

}  // namespace cuboid::fusion
