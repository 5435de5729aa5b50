#include "cuda/compile/codegen/workspace.hpp"

#include <cstring>

#include "base/checked.hpp"

namespace cuboid::cuda {
namespace {

View rows_view(Address::Space space, int index, DType type, Shape shape, const Dim& pitch) {
  View view{.space = space, .index = index, .type = type, .shape = std::move(shape)};
  view.strides_elems = row_strides(view.shape, pitch);
  view.padding = pitch - view.channels();
  return view;
}

Dim channels_of(const Shape& shape) { return shape.empty() ? Dim(1) : shape.back(); }

}  // namespace

View Workspace::buffer(DType type, Shape shape, const Dim& pitch) {
  View view = rows_view(Address::Space::kBuffer, static_cast<int>(buffers_bytes_.size()), type,
                        std::move(shape), pitch);
  view.regions = {new_region()};
  buffers_bytes_.push_back(view.rows() * pitch * size_bytes(type));
  return view;
}

View Workspace::dense(DType type, Shape shape) {
  const Dim pitch = channels_of(shape);
  return buffer(type, std::move(shape), pitch);
}

View Workspace::padded(DType type, Shape shape, int64_t multiple) {
  const Dim pitch = padded_channels(channels_of(shape), multiple);
  return buffer(type, std::move(shape), pitch);
}

View Workspace::callers(Address::Space space, int index, const TensorType& type) {
  View view = rows_view(space, index, type.element, type.shape, channels_of(type.shape));
  view.regions = {new_region()};
  callers_bytes_[{space, index}] = element_count(type.shape) * size_bytes(type.element);
  return view;
}

const Dim& Workspace::bytes_of(const View& view) const {
  if (view.space == Address::Space::kBuffer) return buffers_bytes_[view.index];
  return callers_bytes_.at({view.space, view.index});
}

View Workspace::constant(const Tensor& value) {
  // A single row, such as a bias, is padded so that vectors can read it.
  const bool is_one_row = value.rank() > 0 && value.count() == value.extents().back();
  const int64_t count = is_one_row ? round_up(value.count(), kChannelPadding) : value.count();
  View view = lazy_constant(value.type(), value.extents(), [value, count] {
    if (count == value.count()) return value.bytes();
    std::vector<std::byte> bytes(count * size_bytes(value.type()));
    std::memcpy(bytes.data(), value.bytes().data(), value.bytes().size());
    return Bytes(std::move(bytes));
  });
  view.padding = count - value.count();
  return view;
}

View Workspace::lazy_constant(DType type, const Extents& extents, std::function<Bytes()> make) {
  weights_.push_back(std::move(make));
  const Shape shape = to_shape(extents);
  return rows_view(Address::Space::kWeights, static_cast<int>(weights_.size()) - 1, type, shape,
                   channels_of(shape));
}

}  // namespace cuboid::cuda
