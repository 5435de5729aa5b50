#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace cuboid {

using Colour = std::array<double, 3>;  // red, green and blue, from 0 to 1

// Steps of the golden angle keep neighbouring labels' hues apart, however many there are.
inline Colour colour_of(int64_t label) {
  const double hue = 6 * std::fmod(0.14 + (0.381966 * static_cast<double>(label - 1)), 1.0);
  const auto part = [&](double shift) {
    return std::clamp(std::abs(std::fmod(hue + shift, 6.0) - 3) - 1, 0.0, 1.0);
  };
  return {part(0), part(4), part(2)};
}

}  // namespace cuboid
