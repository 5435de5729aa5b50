#include "jobs/models/departure.hpp"

#include <algorithm>
#include <cmath>

namespace cuboid {

Departure departure(const Tensor& actual, const Tensor& expected) {
  if (actual.extents() != expected.extents()) return {.error = HUGE_VAL};
  const auto value = [](const Tensor& tensor, int64_t i) -> double {
    return tensor.type() == DType::kF32 ? tensor.data<float>()[i] : tensor.real(i);
  };
  const bool counts = !is_float(expected.type());
  Departure result;
  double difference = 0;
  double size = 0;
  for (int64_t i = 0; i < expected.count(); ++i) {
    const double found = value(actual, i);
    const double wanted = value(expected, i);
    if (!std::isfinite(wanted)) {
      if (std::isfinite(found)) difference = HUGE_VAL;
    } else if (!std::isfinite(found)) {
      result.overflows = true;
    } else {
      difference +=
          counts ? static_cast<double>(found != wanted) : (found - wanted) * (found - wanted);
      size += counts ? 1 : wanted * wanted;
    }
    if (std::isfinite(wanted)) result.largest = std::max(result.largest, std::abs(wanted));
  }
  if (difference > 0)
    result.error = counts ? difference / size : std::sqrt(difference / std::max(size, 1e-30));
  return result;
}

}  // namespace cuboid
