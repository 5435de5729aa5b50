#pragma once

#include <optional>
#include <string>

#include "ir/graph.hpp"

namespace cuboid {

// The symbol that is the first extent of every input and output, and no other extent.
std::optional<int> batch_symbol(const Signature& signature);

// An open first axis need not be a batch. Were it time, a server that joined requests would let one
// client's data reach another's answer. This follows the batch through a graph as it was
// imported, and is empty only if that proves that each item gets the result that it would alone.
std::optional<std::string> why_items_may_mix(const Graph& graph, int batch);

}  // namespace cuboid
