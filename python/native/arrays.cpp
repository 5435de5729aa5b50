// DLPack, in and out.
#include <nanobind/ndarray.h>

#include "native.hpp"

namespace cuboid::python {
namespace {

using Array = nb::ndarray<nb::ro>;

bool is_dense(const Array& array) {
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0;) {
    const auto extent = static_cast<int64_t>(array.shape(axis));
    if (extent != 1 && array.stride(axis) != stride) return array.size() == 0;
    stride *= extent;
  }
  return true;
}

// Its first item keeps the memory alive.
nb::tuple from_capsule(const Array& array) {
  const std::vector<int64_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const nb::capsule owner(new Array(array),
                          [](void* held) noexcept { delete static_cast<Array*>(held); });
  return nb::make_tuple(owner, reinterpret_cast<uintptr_t>(array.data()), shape, array.dtype().code,
                        array.dtype().bits * array.dtype().lanes, is_dense(array));
}

nb::ndarray<nb::array_api> gpu_array(nb::handle owner, uintptr_t address,
                                     const std::vector<size_t>& shape, uint8_t code, uint8_t bits,
                                     int ordinal) {
  return {reinterpret_cast<void*>(address),
          shape.size(),
          shape.data(),
          owner,
          nullptr,
          {.code = code, .bits = bits, .lanes = 1},
          nb::device::cuda::value,
          ordinal};
}

}  // namespace

void define_arrays(nb::module_& module) {
  module.def("from_capsule", from_capsule);
  module.def("gpu_array", gpu_array);
}

}  // namespace cuboid::python
