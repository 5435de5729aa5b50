#pragma once

#include "import/import.hpp"
#include "ir/graph.hpp"

// A reader's fault may show only in the code that trusts its result.
namespace cuboid::fuzz {

// Runs the passes, and the reference evaluator if the graph is small.
void use_graph(const Graph& graph);

// The same for a model that imports, which must also come back from an engine file.
void use_import(const ImportResult& result);

}  // namespace cuboid::fuzz
