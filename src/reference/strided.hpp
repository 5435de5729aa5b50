#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.hpp"

namespace cuboid::reference {

// Row-major strides, but 0 where the extent is 1.
Extents broadcast_strides(std::span<const int64_t> extents);

// Visits `extents` in row-major order, and keeps the offset that `strides` give each position.
class Walk {
 public:
  Walk(std::span<const int64_t> extents, std::span<const int64_t> strides);

  int64_t offset() const { return offset_; }
  // How many positions, from this one on, lie run_stride() apart.
  int64_t run_length() const { return axes_.back().extent - axes_.back().position; }
  int64_t run_stride() const { return axes_.back().stride; }
  void advance(int64_t steps = 1);  // by at most run_length()

 private:
  struct Axis {
    int64_t extent = 1;
    int64_t stride = 0;
    int64_t position = 0;
  };
  std::vector<Axis> axes_;
  int64_t offset_ = 0;
};

// Strides are in elements, and the source's may be zero or negative.
void copy_strided(int64_t element_bytes, std::span<const int64_t> extents, const std::byte* source,
                  std::span<const int64_t> source_strides, std::byte* target,
                  std::span<const int64_t> target_strides);

// A tensor seen as [outer, extent, inner] around one axis.
struct AxisSplit {
  int64_t outer = 1;
  int64_t extent = 1;
  int64_t inner = 1;

  AxisSplit(std::span<const int64_t> extents, int axis);
  int64_t lines() const { return outer * inner; }
  int64_t at(int64_t line, int64_t position) const {
    return ((((line / inner) * extent) + position) * inner) + (line % inner);
  }
};

// Position i along `axis` is x's position sources[i], or the one element of `fill` where that is
// -1.
Tensor take(const Tensor& x, int axis, std::span<const int64_t> sources, const Tensor& fill);

}  // namespace cuboid::reference
