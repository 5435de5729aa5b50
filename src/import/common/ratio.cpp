#include "import/common/ratio.hpp"

#include <cmath>
#include <numeric>
#include <utility>

namespace cuboid::importer {

double Ratio::real() const {
  return static_cast<double>(numerator.value()) / static_cast<double>(denominator.value());
}

Ratio reduced(const Dim& numerator, const Dim& denominator) {
  if (denominator == Dim(1)) return {numerator};
  if (const Dim whole = floor_div(numerator, denominator); whole * denominator == numerator) {
    return {whole};
  }
  if (numerator.is_constant() && denominator.is_constant()) {
    const int64_t common = std::gcd(numerator.value(), denominator.value());
    return {numerator.value() / common, denominator.value() / common};
  }
  return {numerator, denominator};
}

// Walks the convergents of the value's continued fraction.
std::optional<Ratio> plainest_ratio(double value, DType type) {
  constexpr double kLargest = 0x1p53;
  constexpr double kLargestDenominator = 0x1p31;
  const double magnitude = std::abs(value);
  if (std::isnan(value) || magnitude > kLargest) return std::nullopt;

  double rest = magnitude;
  double numerator = 1;
  double denominator = 0;
  double earlier_numerator = 0;
  double earlier_denominator = 1;
  while (true) {
    const double whole = std::floor(rest);
    earlier_numerator = std::exchange(numerator, (whole * numerator) + earlier_numerator);
    earlier_denominator = std::exchange(denominator, (whole * denominator) + earlier_denominator);
    if (!(denominator <= kLargestDenominator) || numerator > kLargest) return std::nullopt;
    const double quotient = numerator / denominator;
    if ((type == DType::kF64 ? quotient : static_cast<float>(quotient)) == magnitude) {
      return Ratio{static_cast<int64_t>(std::copysign(numerator, value)),
                   static_cast<int64_t>(denominator)};
    }
    if (rest == whole) return std::nullopt;
    rest = 1 / (rest - whole);
  }
}

}  // namespace cuboid::importer
