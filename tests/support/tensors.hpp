#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.hpp"

namespace cuboid::test {

// Uniform in [low, high), the same on every platform. Integers and bools are rounded down.
Tensor random_tensor(DType type, Extents extents, uint64_t seed, double low = -1, double high = 1);

Tensor floats(Extents extents, const std::vector<double>& values);  // float32
Tensor int64s(Extents extents, const std::vector<int64_t>& values);
std::vector<double> values_of(const Tensor& tensor);

// Empty when the two agree, else the first difference, for EXPECT_EQ(difference(a, b), ""). A float
// may be off by `tolerance` times the largest finite expected magnitude; the rest must be equal.
std::string difference(const Tensor& actual, const Tensor& expected, double tolerance = 1e-5);
std::string difference(std::span<const Tensor> actual, std::span<const Tensor> expected,
                       double tolerance = 1e-5);

// The message of the cuboid::Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

}  // namespace cuboid::test
