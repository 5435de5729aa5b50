#include "cuda/compile/codegen/view.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "fusion/strides.hpp"

namespace cuboid::cuda {

Dim View::rows() const {
  return shape.empty() ? Dim(1) : element_count(Shape(shape.begin(), shape.end() - 1));
}

std::vector<Dim> row_strides(const Shape& shape, const Dim& pitch) {
  std::vector<Dim> strides(shape.size(), 1);
  Dim stride = pitch;
  for (int axis = static_cast<int>(shape.size()) - 2; axis >= 0; --axis) {
    strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return strides;
}

Dim padded_channels(const Dim& channels, int64_t multiple) {
  return channels.is_multiple_of(multiple) ? channels : ceil_div(channels, multiple) * multiple;
}

std::optional<Dim> row_pitch(const View& view) {
  if (view.channels() != 1 && view.channel_stride() != 1) return std::nullopt;
  std::optional<Dim> pitch;
  Dim expected;
  for (int axis = view.rank() - 2; axis >= 0; --axis) {
    if (view.shape[axis] == 1) continue;
    if (!pitch) pitch = expected = view.strides_elems[axis];
    if (view.strides_elems[axis] != expected) return std::nullopt;
    expected = expected * view.shape[axis];
  }
  if (!pitch) return view.channels() + view.padding;
  if (pitch->is_constant() && pitch->value() <= 0) return std::nullopt;
  return pitch;
}

bool is_aligned(const View& view, int64_t width) {
  if (width == 1) return true;
  if (view.channels() != 1 && view.channel_stride() != 1) return false;
  const int64_t multiple = std::min(width, kPointerAlignment / size_bytes(view.type));
  for (int axis = 0; axis + 1 < view.rank(); ++axis) {
    if (view.shape[axis] != 1 && !view.strides_elems[axis].is_multiple_of(multiple)) return false;
  }
  return view.offset_elems.is_multiple_of(multiple);
}

bool has_whole_vectors(const View& view, int64_t width) {
  if (!is_aligned(view, width)) return false;
  const Dim room = view.channels() + view.padding;
  if (view.channels().is_multiple_of(width) || room.is_multiple_of(width)) return true;
  const Dim spare = room - padded_channels(view.channels(), width);
  return spare.is_constant() && spare.value() >= 0;
}

int64_t widest_vector(const View& view) {
  int64_t width = std::min(kChannelPadding, kPointerAlignment / size_bytes(view.type));
  while (!has_whole_vectors(view, width)) width /= 2;
  return width;
}

bool is_same_place(const View& a, const View& b) {
  if (a.space != b.space || a.index != b.index || a.offset_elems != b.offset_elems ||
      a.type != b.type || a.rank() != b.rank()) {
    return false;
  }
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] != b.shape[axis]) return false;
    if (a.shape[axis] != 1 && a.strides_elems[axis] != b.strides_elems[axis]) return false;
  }
  return true;
}

View transposed(const View& view, const std::vector<int>& permutation) {
  View result = view;
  for (int axis = 0; axis < view.rank(); ++axis) {
    result.shape[axis] = view.shape[permutation[axis]];
    result.strides_elems[axis] = view.strides_elems[permutation[axis]];
  }
  if (!permutation.empty() && permutation.back() != view.rank() - 1) result.padding = 0;
  return result;
}

View sliced(const View& view, int axis, const Slice::Range& range) {
  View result = view;
  result.offset_elems = view.offset_elems + (range.start * view.strides_elems[axis]);
  result.shape[axis] = range.count;
  result.strides_elems[axis] = view.strides_elems[axis] * range.step;
  const bool keeps_the_end = range.step == 1 && range.start + range.count == view.shape[axis];
  if (axis == view.rank() - 1 && !keeps_the_end) result.padding = 0;
  return result;
}

View broadcast(const View& view, const Shape& shape) {
  expect(view.shape.size() <= shape.size(), "a broadcast drops no axis");
  View result = view;
  result.shape = shape;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] != 1 || shape[axis] == 1) continue;
    result.strides_elems[axis] = 0;
    if (axis == view.rank() - 1) result.padding = 0;
  }
  // Equal dims may be spelled differently, and the padding counts from the view's own spelling.
  if (result.channels() != view.channels()) result.padding = 0;
  return result;
}

View with_unit_axis(const View& view, int axis) {
  View result = view;
  result.shape.insert(result.shape.begin() + axis, 1);
  result.strides_elems.insert(result.strides_elems.begin() + axis, axis == view.rank() ? 1 : 0);
  if (axis == view.rank()) result.padding = 0;
  return result;
}

std::optional<View> reshaped(const View& view, const Shape& shape) {
  View result = view;
  result.shape = shape;
  const bool keeps_channels = result.channels() == view.channels();
  if (!keeps_channels) result.padding = 0;
  const std::optional<Dim> pitch = row_pitch(view);
  if (pitch && keeps_channels) {
    result.strides_elems = row_strides(shape, *pitch);
  } else if (pitch && (*pitch == view.channels() || view.rows() == 1)) {
    result.strides_elems = row_strides(shape, result.channels());
  } else if (auto strides = fusion::strides_after_reshape(view.shape, view.strides_elems, shape)) {
    result.strides_elems = std::move(*strides);
  } else {
    return std::nullopt;
  }
  return result;
}

}  // namespace cuboid::cuda
