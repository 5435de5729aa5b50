#pragma once

#include <vector>

#include "import/common/builder.hpp"
#include "import/import.hpp"

namespace cuboid::importer {

// The builder's graph with each counted extent at its bound, and the counts computed in the run.
// Each node honours the counts of what it reads, or else is added to `problems`. The graph's own
// counts, and what a run must check, become the Counts of its signature.
Graph bounded(GraphBuilder& builder, std::vector<ImportProblem>& problems);

}  // namespace cuboid::importer
