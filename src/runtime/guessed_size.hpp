#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/graph.hpp"
#include "runtime/engine.hpp"

// The size to tune or time for, where the user has named none.
namespace cuboid {

Demand demand_of(const Graph& graph, std::span<const int64_t> symbols);

// Values for all symbols, keeping those of `named` that are not 0. The others are typical, and
// shrink until a run fits in `free_bytes` and is brief, or as far as the model lets them.
std::vector<int64_t> guess_symbols(const Graph& graph, std::span<const int64_t> named = {},
                                   int64_t free_bytes = INT64_MAX);
// The same for an engine on its device, keeping its tuning symbols.
std::vector<int64_t> guess_symbols(const Engine& engine);

}  // namespace cuboid
