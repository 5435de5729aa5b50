#pragma once

#include "passes/rewriter.hpp"

namespace cuboid::passes {

// concat(f(piece of x), f(next piece), ...) == f(x), where the pieces overlap enough for f. Models
// work in pieces to save memory, which an engine plans for itself.
Replacement rejoin_splits(Rewriter& edit, const Node& node);

}  // namespace cuboid::passes
