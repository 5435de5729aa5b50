#pragma once

#include <optional>

#include "ir/expr.hpp"

namespace cuboid {

inline bool is_level(DType type) { return type == DType::kI8 || type == DType::kU8; }

constexpr int64_t kMostThinChannels = 4;

// A first layer whose window is so large that integers gain on a GPU, for all its few channels.
inline bool is_large_stem(int64_t channels, int64_t terms) {
  return channels <= kMostThinChannels && terms >= 128;
}

// The end of an expression that quantises to all the levels of 8 bits: round(unrounded) +
// zero_point, saturated. The ints are instructions.
struct QuantiserEnd {
  int unrounded = 0;
  double zero_point = 0;
  // Where `unrounded` is this over a constant `scale` whose reciprocal is safe; else the same.
  int unscaled = 0;
  double scale = 1;
};

std::optional<QuantiserEnd> quantiser_end(const Expr& expr);

}  // namespace cuboid
