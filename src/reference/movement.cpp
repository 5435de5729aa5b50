#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "reference/operations.hpp"
#include "reference/padding.hpp"
#include "reference/strided.hpp"

namespace cuboid::reference {
namespace {

// The result that reads the input from `offset` on, by `strides`.
Tensor read_strided(const Call& call, int64_t offset, const Extents& strides) {
  Tensor result(call.type, call.extents);
  const int64_t element_bytes = size_bytes(call.type);
  copy_strided(element_bytes, call.extents,
               call.inputs[0].bytes().data() + (offset * element_bytes), strides,
               result.mutable_data<std::byte>(), row_major_strides(call.extents));
  return result;
}

}  // namespace

Tensor compute(const Input& /*op*/, const Call& /*call*/) {
  fail(ErrorKind::kInternal, "internal error: an input is given, not evaluated");
}

Tensor compute(const Constant& op, const Call& /*call*/) { return op.value; }

Tensor compute(const DimValues& op, const Call& call) {
  return Tensor::of_integers(DType::kI64, call.extents, cuboid::evaluate(op.values, call.symbols));
}

Tensor compute(const Iota& /*op*/, const Call& call) {
  Tensor result(DType::kI64, call.extents);
  auto* values = result.mutable_data<int64_t>();
  std::iota(values, values + result.count(), int64_t{0});
  return result;
}

Tensor compute(const Reshape& /*op*/, const Call& call) {
  return call.inputs[0].reshaped(call.extents);
}

Tensor compute(const Transpose& op, const Call& call) {
  const Extents input_strides = row_major_strides(call.inputs[0].extents());
  Extents strides;
  for (const int axis : op.permutation) strides.push_back(input_strides[axis]);
  return read_strided(call, 0, strides);
}

Tensor compute(const Slice& op, const Call& call) {
  const Extents& extents = call.inputs[0].extents();
  Extents strides = row_major_strides(extents);
  int64_t offset = 0;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const int64_t first = op.ranges[axis].start.evaluate(call.symbols);
    const int64_t step = call.extents[axis] > 1 ? op.ranges[axis].step : 0;
    const int64_t last = first + ((call.extents[axis] - 1) * step);
    if (std::min(first, last) < 0 || std::max(first, last) >= extents[axis]) {
      fail("positions {} to {} lie outside axis {} of {}", first, last, axis, to_text(extents));
    }
    offset += first * strides[axis];
    strides[axis] *= step;
  }
  return read_strided(call, offset, strides);
}

Tensor compute(const Concat& op, const Call& call) {
  Tensor result(call.type, call.extents);
  const int64_t element_bytes = size_bytes(call.type);
  const Extents strides = row_major_strides(call.extents);
  auto* target = result.mutable_data<std::byte>();
  for (const Tensor& part : call.inputs) {
    copy_strided(element_bytes, part.extents(), part.bytes().data(),
                 row_major_strides(part.extents()), target, strides);
    target += part.extents()[op.axis] * strides[op.axis] * element_bytes;
  }
  return result;
}

Tensor compute(const Pad& op, const Call& call) {
  const bool is_constant = op.mode == Pad::Mode::kConstant;
  Tensor result = call.inputs[0];
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    const int64_t extent = result.extents()[axis];
    if (extent == call.extents[axis]) continue;
    if (extent == 0 && !is_constant) {
      fail("axis {} of {} is empty, so only a constant can pad it", axis,
           to_text(call.inputs[0].extents()));
    }
    const int64_t before = op.before[axis].evaluate(call.symbols);
    std::vector<int64_t> sources(call.extents[axis]);
    for (int64_t i = 0; i < std::ssize(sources); ++i) {
      sources[i] = padded_source(op.mode, i - before, extent);
    }
    result = take(result, axis, sources, is_constant ? call.inputs[1] : Tensor());
  }
  return result;
}

Tensor compute(const Expand& /*op*/, const Call& call) {
  return read_strided(call, 0, broadcast_strides(call.inputs[0].extents()));
}

}  // namespace cuboid::reference
