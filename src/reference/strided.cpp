#include "reference/strided.hpp"

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace cuboid::reference {
namespace {

template <typename T>
void copy_elements(CopyAxis rows, CopyAxis columns, const std::byte* source_bytes,
                   std::byte* target_bytes) {
  const auto* source = reinterpret_cast<const T*>(source_bytes);
  auto* target = reinterpret_cast<T*>(target_bytes);
  constexpr int64_t kShortRow = 8;
  if (columns.extent < kShortRow && rows.extent > columns.extent) std::swap(rows, columns);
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

void copy_planes(int64_t element_bytes, std::span<const CopyAxis> axes, const std::byte* source,
                 std::byte* target) {
  if (axes.size() == 2) return copy_plane(element_bytes, axes[0], axes[1], source, target);
  for (int64_t i = 0; i < axes[0].extent; ++i) {
    copy_planes(element_bytes, axes.subspan(1),
                source + (i * axes[0].source_stride * element_bytes),
                target + (i * axes[0].target_stride * element_bytes));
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
  expect(extents.size() <= axes_.size(), "a walk has room for its axes");
  for (int64_t i = std::ssize(extents) - 1; i >= 0; --i) {
    if (extents[i] == 1) continue;
    if (rank_ > 0 && strides[i] == axes_[rank_ - 1].stride * axes_[rank_ - 1].extent) {
      axes_[rank_ - 1].extent *= extents[i];
    } else {
      axes_[rank_++] = {extents[i], strides[i]};
    }
  }
}

void Walk::seek(int64_t index) {
  offset_ = 0;
  for (Axis& axis : std::span(axes_).first(rank_)) {
    const bool is_inside = index < axis.extent;  // spares most divisions
    axis.position = is_inside ? index : index % axis.extent;
    index = is_inside ? 0 : index / axis.extent;
    offset_ += axis.position * axis.stride;
  }
}

std::vector<CopyAxis> copy_axes(std::span<const int64_t> extents,
                                std::span<const int64_t> source_strides,
                                std::span<const int64_t> target_strides) {
  std::vector<CopyAxis> axes;
  for (size_t i = 0; i < extents.size(); ++i) {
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
  // The plane should hold the axis along which the source is dense.
  for (size_t i = 0; i + 2 < axes.size(); ++i) {
    if (axes[i].source_stride == 1) std::swap(axes[i], axes[axes.size() - 2]);
  }
  return axes;
}

void copy_plane(int64_t element_bytes, CopyAxis rows, CopyAxis columns, const std::byte* source,
                std::byte* target) {
  switch (element_bytes) {
    case 1:
      return copy_elements<uint8_t>(rows, columns, source, target);
    case 2:
      return copy_elements<uint16_t>(rows, columns, source, target);
    case 4:
      return copy_elements<uint32_t>(rows, columns, source, target);
    default:
      return copy_elements<uint64_t>(rows, columns, source, target);
  }
}

void copy_strided(int64_t element_bytes, std::span<const int64_t> extents, const std::byte* source,
                  std::span<const int64_t> source_strides, std::byte* target,
                  std::span<const int64_t> target_strides) {
  if (element_count(extents) == 0) return;
  copy_planes(element_bytes, copy_axes(extents, source_strides, target_strides), source, target);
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
