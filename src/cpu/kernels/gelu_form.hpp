#pragma once

#include <optional>
#include <span>

#include "ir/expr.hpp"

namespace cuboid::cpu {

// The instruction x, if that at `index` is x * 0.5 * (erf(x / sqrt(2)) + 1) in float32, in any
// order.
std::optional<int> gelu_argument(std::span<const Instruction> code, int index);

}  // namespace cuboid::cpu
