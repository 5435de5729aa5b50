#include "reference/strided.hpp"

#include <algorithm>
#include <cstring>

namespace cuboid::reference {
namespace {

struct CopyAxis {
  int64_t extent = 1;
  int64_t source_stride = 0;
  int64_t target_stride = 0;
};

template <typename T>
void copy_plane(CopyAxis rows, CopyAxis columns, const T* source, T* target) {
  if (columns.source_stride == 1 && columns.target_stride == 1) {
    for (int64_t row = 0; row < rows.extent; ++row) {
      std::copy_n(source + (row * rows.source_stride), columns.extent,
                  target + (row * rows.target_stride));
    }
    return;
  }
  // In tiles, so that a transpose uses each cache line whole.
  constexpr int64_t kTile = 32;
  for (int64_t top = 0; top < rows.extent; top += kTile) {
    for (int64_t left = 0; left < columns.extent; left += kTile) {
      const int64_t right = std::min(left + kTile, columns.extent);
      for (int64_t row = top; row < std::min(top + kTile, rows.extent); ++row) {
        const T* from = source + (row * rows.source_stride);
        T* to = target + (row * rows.target_stride);
        for (int64_t i = left; i < right; ++i) {
          to[i * columns.target_stride] = from[i * columns.source_stride];
        }
      }
    }
  }
}

template <typename T>
void copy_axes(std::span<const CopyAxis> axes, const std::byte* source, std::byte* target) {
  if (axes.size() == 2) {
    copy_plane(axes[0], axes[1], reinterpret_cast<const T*>(source), reinterpret_cast<T*>(target));
    return;
  }
  constexpr int64_t kBytes = sizeof(T);
  for (int64_t i = 0; i < axes[0].extent; ++i) {
    copy_axes<T>(axes.subspan(1), source + (i * axes[0].source_stride * kBytes),
                 target + (i * axes[0].target_stride * kBytes));
  }
}

}  // namespace

Extents broadcast_strides(std::span<const int64_t> extents) {
  Extents strides = row_major_strides(extents);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

Walk::Walk(std::span<const int64_t> extents, std::span<const int64_t> strides) {
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] == 1) continue;
    if (!axes_.empty() && axes_.back().stride == strides[i] * extents[i]) {
      axes_.back() = {axes_.back().extent * extents[i], strides[i]};
    } else {
      axes_.push_back({extents[i], strides[i]});
    }
  }
  if (axes_.empty()) axes_.emplace_back();
}

void Walk::advance(int64_t steps) {
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
    axis->position += steps;
    offset_ += steps * axis->stride;
    if (axis->position < axis->extent) return;
    offset_ -= axis->position * axis->stride;
    axis->position = 0;
    steps = 1;
  }
}

void copy_strided(int64_t element_bytes, std::span<const int64_t> extents, const std::byte* source,
                  std::span<const int64_t> source_strides, std::byte* target,
                  std::span<const int64_t> target_strides) {
  std::vector<CopyAxis> axes;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (extents[i] == 0) return;
    if (extents[i] == 1) continue;
    CopyAxis axis{extents[i], source_strides[i], target_strides[i]};
    if (!axes.empty() && axes.back().source_stride == axis.source_stride * axis.extent &&
        axes.back().target_stride == axis.target_stride * axis.extent) {
      axis.extent *= axes.back().extent;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  while (axes.size() < 2) axes.insert(axes.begin(), CopyAxis{});
  // The plane that is tiled should hold the axis along which the source is dense.
  for (size_t i = 0; i + 2 < axes.size(); ++i) {
    if (axes[i].source_stride == 1) std::swap(axes[i], axes[axes.size() - 2]);
  }
  switch (element_bytes) {
    case 1:
      return copy_axes<uint8_t>(axes, source, target);
    case 2:
      return copy_axes<uint16_t>(axes, source, target);
    case 4:
      return copy_axes<uint32_t>(axes, source, target);
    default:
      return copy_axes<uint64_t>(axes, source, target);
  }
}

AxisSplit::AxisSplit(std::span<const int64_t> extents, int axis)
    : outer(element_count(extents.first(axis))),
      extent(extents[axis]),
      inner(element_count(extents.subspan(axis + 1))) {}

Tensor take(const Tensor& x, int axis, std::span<const int64_t> sources, const Tensor& fill) {
  Extents extents = x.extents();
  extents[axis] = std::ssize(sources);
  Tensor result(x.type(), extents);
  if (result.count() == 0) return result;
  const AxisSplit split(x.extents(), axis);
  const int64_t element_bytes = size_bytes(x.type());
  const int64_t row_bytes = split.inner * element_bytes;
  auto* target = result.mutable_data<std::byte>();
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (const int64_t source : sources) {
      if (source >= 0) {
        const int64_t row = (outer * split.extent) + source;
        std::memcpy(target, x.bytes().data() + (row * row_bytes), row_bytes);
      } else {
        for (int64_t at = 0; at < row_bytes; at += element_bytes) {
          std::memcpy(target + at, fill.bytes().data(), element_bytes);
        }
      }
      target += row_bytes;
    }
  }
  return result;
}

}  // namespace cuboid::reference
