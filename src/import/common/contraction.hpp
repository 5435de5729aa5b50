#pragma once

#include <string_view>
#include <vector>

#include "import/common/builder.hpp"

namespace cuboid::importer {

// Axes come in any order. With none, the result is x.
Value reduce(Value x, Reduce::Kind kind, std::vector<int> axes, bool keep_axes = true);

// Both follow NumPy.
Value matmul(Value a, Value b);
Value einsum(std::string_view equation, const std::vector<Value>& operands);

}  // namespace cuboid::importer
