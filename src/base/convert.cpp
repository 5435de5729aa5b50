#include "base/convert.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace cuboid {
namespace {

bool survives(const Tensor& before, const Tensor& after, int64_t index) {
  const double value = before.real(index);
  if (is_float(after.type())) return std::isfinite(after.real(index)) == std::isfinite(value);
  // The reals tell signs apart, and the integers the bits that a double lacks.
  return after.real(index) == value &&
         (is_float(before.type()) || after.integer(index) == before.integer(index));
}

}  // namespace

Tensor converted(const Tensor& tensor, DType type) {
  if (tensor.type() == type) return tensor;
  Tensor result(type, tensor.extents());
  const bool exactly = !is_float(type) && !is_float(tensor.type());
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (exactly) {
      result.set_integer(i, tensor.integer(i));
    } else {
      result.set_real(i, tensor.real(i));
    }
  }
  return result;
}

Tensor converted_for_input(const Tensor& tensor, DType type, std::string_view name,
                           const Reporter& reporter) {
  if (tensor.type() == type) return tensor;
  Tensor result = converted(tensor, type);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (survives(tensor, result, i)) continue;
    fail(
        "input \"{}\" takes {}, which cannot hold the value {} in the {} data; scale or round "
        "the data as the model expects",
        name, name_of(type), tensor.real(i), name_of(tensor.type()));
  }
  reporter.note(
      text("converted input \"{}\" from {} to {}", name, name_of(tensor.type()), name_of(type)));
  return result;
}

Tensor with_bytes_swapped(const Tensor& tensor) {
  Tensor result(tensor.type(), tensor.extents());
  const int64_t size = size_bytes(tensor.type());
  const std::byte* source = tensor.bytes().data();
  auto* target = result.mutable_data<std::byte>();
  for (int64_t offset = 0; offset < tensor.count() * size; offset += size) {
    std::reverse_copy(source + offset, source + offset + size, target + offset);
  }
  return result;
}

}  // namespace cuboid
