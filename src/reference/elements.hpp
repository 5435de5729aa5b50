#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "base/tensor.hpp"

// Arithmetic is done in wide types: double for every float, and 64 bits for integers and bool.
namespace cuboid::reference {

// An int64_t holds the bits of a uint64. Storing rounds or wraps to the narrow type.
void load(DType type, const std::byte* source, int64_t count, double* target);
void load(DType type, const std::byte* source, int64_t count, int64_t* target);
void store(DType type, const double* source, int64_t count, std::byte* target);
void store(DType type, const int64_t* source, int64_t count, std::byte* target);

// As storing and loading again would.
void narrow(DType type, double* values, int64_t count);
void narrow(DType type, int64_t* values, int64_t count);

// The ends of an integer type or bool.
int64_t lowest_integer(DType type);
uint64_t highest_integer(DType type);

template <typename T>
using Lane = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

template <typename T>
std::vector<T> widened(const Tensor& tensor) {
  std::vector<T> values(tensor.count());
  load(tensor.type(), tensor.bytes().data(), tensor.count(),
       reinterpret_cast<Lane<T>*>(values.data()));
  return values;
}

template <typename T>
Tensor narrowed(DType type, const Extents& extents, const std::vector<T>& values) {
  Tensor tensor(type, extents);
  store(type, reinterpret_cast<const Lane<T>*>(values.data()), tensor.count(),
        tensor.mutable_data<std::byte>());
  return tensor;
}

// Calls `work` with a zero of the wide type in which values of `type` compare correctly.
template <typename Work>
auto with_wide_type(DType type, const Work& work) {
  if (is_float(type)) return work(double{});
  if (type == DType::kU64) return work(uint64_t{});
  return work(int64_t{});
}

// Integers wrap around.
template <typename T>
using Wrapping = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

template <typename T>
T sum_of(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <typename T>
T product_of(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <typename T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

// NaN wins in both.
template <typename T>
T max_of(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}

template <typename T>
T min_of(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

// The identities of max_of and min_of within `type`.
template <typename T>
T lowest_of(DType type) {
  if constexpr (std::is_floating_point_v<T>) return -HUGE_VAL;
  return static_cast<T>(lowest_integer(type));
}

template <typename T>
T highest_of(DType type) {
  if constexpr (std::is_floating_point_v<T>) return HUGE_VAL;
  return static_cast<T>(highest_integer(type));
}

}  // namespace cuboid::reference
