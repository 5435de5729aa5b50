#pragma once

#include "passes/rewriter.hpp"

namespace cuboid::passes {

// Where x only splits an axis into groups and their members, it is a group norm of x's source.
ValueId add_norm(Rewriter& edit, ValueId x, const Norm& norm, const Origin& origin);

}  // namespace cuboid::passes
