#include <cstring>

#include "base/error.hpp"
#include "reference/elements.hpp"
#include "reference/operations.hpp"
#include "reference/strided.hpp"

namespace cuboid::reference {
namespace {

// Calls visit(i, offset) for each element i of `extents`, with the element of the data that the
// indices choose for it.
template <typename Visit>
void for_each_chosen(const Call& call, int axis, const Extents& extents, const Visit& visit) {
  const Tensor& data = call.inputs[0];
  const Tensor& indices = call.inputs[1];
  const int64_t count = element_count(extents);
  if (count == 0) return;

  const int64_t extent = data.extents()[axis];
  std::vector<int64_t> positions = widened<int64_t>(indices);
  for (int64_t& position : positions) {
    const bool is_huge = indices.type() == DType::kU64 && position < 0;
    if (is_huge || position < -extent || position >= extent) {
      fail_index(is_huge ? text("{}", static_cast<uint64_t>(position)) : text("{}", position), axis,
                 data.extents());
    }
    if (position < 0) position += extent;
  }

  Extents strides = broadcast_strides(data.extents());
  const int64_t axis_stride = strides[axis];
  strides[axis] = 0;
  Walk line(extents, strides);
  Walk index(extents, broadcast_strides(indices.extents()));
  for (int64_t i = 0; i < count; ++i, line.advance(), index.advance()) {
    visit(i, line.offset() + (positions[index.offset()] * axis_stride));
  }
}

template <typename T>
T combined(Scatter::Combine combine, T old_value, T update) {
  switch (combine) {
    case Scatter::Combine::kAdd:
      return sum_of(old_value, update);
    case Scatter::Combine::kMultiply:
      return product_of(old_value, update);
    case Scatter::Combine::kMax:
      return max_of(old_value, update);
    case Scatter::Combine::kMin:
      return min_of(old_value, update);
    case Scatter::Combine::kReplace:
      break;
  }
  return update;
}

}  // namespace

void fail_index(std::string_view index, int axis, const Extents& extents) {
  fail("the index {} is out of range for axis {} of {}; it must be at least {} and less than {}",
       index, axis, to_text(extents), -extents[axis], extents[axis]);
}

Tensor compute(const Gather& op, const Call& call) {
  Tensor result(call.type, call.extents);
  const int64_t element_bytes = size_bytes(call.type);
  const std::byte* source = call.inputs[0].bytes().data();
  auto* target = result.mutable_data<std::byte>();
  for_each_chosen(call, op.axis, call.extents, [&](int64_t i, int64_t offset) {
    std::memcpy(target + (i * element_bytes), source + (offset * element_bytes), element_bytes);
  });
  return result;
}

Tensor compute(const Scatter& op, const Call& call) {
  return with_wide_type(call.type, [&]<typename T>(T) {
    std::vector<T> values = widened<T>(call.inputs[0]);
    const std::vector<T> updates = widened<T>(call.inputs[2]);
    for_each_chosen(call, op.axis, call.inputs[2].extents(), [&](int64_t i, int64_t offset) {
      values[offset] = combined(op.combine, values[offset], updates[i]);
    });
    return narrowed(call.type, call.extents, values);
  });
}

}  // namespace cuboid::reference
