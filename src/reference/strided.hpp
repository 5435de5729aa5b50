#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/tensor.hpp"
#include "ir/ops.hpp"

namespace cuboid::reference {

// Row-major strides, but 0 where the extent is 1.
Extents broadcast_strides(std::span<const int64_t> extents);

// Visits `extents` in row-major order, and keeps the offset that `strides` give each position.
// Never allocates.
class Walk {
 public:
  struct Axis {
    int64_t extent = 1;
    int64_t stride = 0;
    int64_t position = 0;
  };

  Walk() = default;
  Walk(std::span<const int64_t> extents, std::span<const int64_t> strides);

  int64_t offset() const { return offset_; }
  // Counted from the innermost, after neighbours that step as one were joined.
  const Axis& axis(int depth) const { return axes_[depth]; }
  // How many positions, from this one on, lie run_stride() apart.
  int64_t run_length() const { return axes_[0].extent - axes_[0].position; }
  int64_t run_stride() const { return axes_[0].stride; }

  void seek(int64_t index);
  // By at most run_length().
  void advance(int64_t steps = 1) {
    for (int depth = 0; depth < rank_; ++depth, steps = 1) {
      Axis& axis = axes_[depth];
      axis.position += steps;
      offset_ += steps * axis.stride;
      if (axis.position < axis.extent) return;
      offset_ -= axis.position * axis.stride;
      axis.position = 0;
    }
  }

 private:
  std::array<Axis, kMaxRank + 2> axes_;  // two more, for tensors whose axes are split
  int rank_ = 0;
  int64_t offset_ = 0;
};

// One axis of a copy. Strides are in elements, and the source's may be zero or negative.
struct CopyAxis {
  int64_t extent = 1;
  int64_t source_stride = 0;
  int64_t target_stride = 0;
};

// The same copy in as few axes as possible, but at least two; the last two make the plane that is
// best copied in one piece. Needs a copy that is not empty.
std::vector<CopyAxis> copy_axes(std::span<const int64_t> extents,
                                std::span<const int64_t> source_strides,
                                std::span<const int64_t> target_strides);

void copy_plane(int64_t element_bytes, CopyAxis rows, CopyAxis columns, const std::byte* source,
                std::byte* target);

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
