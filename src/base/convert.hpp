#pragma once

#include <string_view>

#include "base/reporter.hpp"
#include "base/tensor.hpp"

namespace cuboid {

// As a Cast would.
Tensor converted(const Tensor& tensor, DType type);

// The data in the type that the input `name` takes, with a note if that is another. Rounding to a
// float type is accepted; overflow, or any change of a value into an integer, fails.
Tensor converted_for_input(const Tensor& tensor, DType type, std::string_view name,
                           const Reporter& reporter);

Tensor with_bytes_swapped(const Tensor& tensor);

}  // namespace cuboid
