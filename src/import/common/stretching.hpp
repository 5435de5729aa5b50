#pragma once

#include <vector>

#include "import/common/builder.hpp"

// An open extent must equal what it meets, which costs a run nothing. But one of RunFacts's loose
// symbols may also be 1 where it meets an extent of another input, and is then repeated.
namespace cuboid::importer {

// Operands that are about to broadcast. Of two loose symbols, only the later one may be 1, unless
// RunFacts says to stretch both.
std::vector<Value> stretched_together(std::vector<Value> operands);
Value stretched_towards(Value x, const Shape& shape);

}  // namespace cuboid::importer
