#include "support/tensors.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace cuboid::test {
namespace {

// SplitMix64, as a fraction in [0, 1).
double next_fraction(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

}  // namespace

Tensor random_tensor(DType type, Extents extents, uint64_t seed, double low, double high) {
  Tensor tensor(type, std::move(extents));
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const double value = low + ((high - low) * next_fraction(seed));
    tensor.set_real(i, is_float(type) ? value : std::floor(value));
  }
  return tensor;
}

Tensor floats(Extents extents, const std::vector<double>& values) {
  return Tensor::of_reals(DType::kF32, std::move(extents), values);
}

Tensor int64s(Extents extents, const std::vector<int64_t>& values) {
  return Tensor::of_integers(DType::kI64, std::move(extents), values);
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) values[i] = tensor.real(i);
  return values;
}

std::string difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.type() != expected.type() || actual.extents() != expected.extents()) {
    return text("got {}{}, expected {}{}", name_of(actual.type()), to_text(actual.extents()),
                name_of(expected.type()), to_text(expected.extents()));
  }
  double magnitude = 0;
  for (const double value : values_of(expected)) {
    if (std::isfinite(value)) magnitude = std::max(magnitude, std::abs(value));
  }
  for (int64_t i = 0; i < expected.count(); ++i) {
    const double got = actual.real(i);
    const double wanted = expected.real(i);
    const bool agree = is_float(expected.type())
                           ? got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
                                 std::abs(got - wanted) <= tolerance * magnitude
                           : actual.integer(i) == expected.integer(i);
    if (!agree) {
      return text("element {} of {} is {}, expected {}", i, to_text(actual.extents()), got, wanted);
    }
  }
  return "";
}

std::string difference(std::span<const Tensor> actual, std::span<const Tensor> expected,
                       double tolerance) {
  if (actual.size() != expected.size()) {
    return text("got {} tensors, expected {}", actual.size(), expected.size());
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string found = difference(actual[i], expected[i], tolerance);
    if (!found.empty()) return text("tensor {}: {}", i, found);
  }
  return "";
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace cuboid::test
