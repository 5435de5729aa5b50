#pragma once

#include <vector>

#include "import/common/ports.hpp"

// An open extent must equal what it meets, which costs a run nothing. But one of RunFacts's loose
// symbols may also be 1 where it meets an extent of another input, and is then repeated.
namespace cuboid::importer {

// Notes those that neither the graph nor a name in the file ties to another extent. Takes what the
// file says of each input.
void find_loose_symbols(GraphBuilder& builder,
                        const std::vector<std::vector<DeclaredExtent>>& declared);

// Operands that are about to broadcast. Of two loose symbols, only the later one may be 1, unless
// RunFacts says to stretch both.
std::vector<Value> stretched_together(std::vector<Value> operands);
Value stretched_towards(Value x, const Shape& shape);

}  // namespace cuboid::importer
