#pragma once

#include <optional>
#include <string>

#include "ir/expr.hpp"

namespace cuboid::cuda {

// Cheaper code for an instruction that ends GELU, in any order of its factors, or the gate of its
// form with tanh. Instruction i is the variable ti. A 16-bit result cannot show the error.
std::optional<std::string> fast_gelu_text(const Expr& expr, const Instruction& instruction);

}  // namespace cuboid::cuda
