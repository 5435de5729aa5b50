#pragma once

#include "passes/rewriter.hpp"

namespace cuboid::passes {

// map(x, pointwise_conv(repeated(z))) == map(x, pointwise_conv(z)), which then broadcasts. So do
// the norms of decoders take their scales and shifts from a small tensor.
Replacement broadcast_modulations(Rewriter& edit, const Node& node);

}  // namespace cuboid::passes
