#pragma once

#include <optional>

#include "import/tensorflow/call.hpp"

// Pad's operands, which the fused convolutions have too.
namespace cuboid::importer::tensorflow {

Pad::Mode mirror_mode(Call& call);
Value padded(Call& call, Value x, int pads_input, Pad::Mode mode,
             std::optional<Value> fill = std::nullopt);

}  // namespace cuboid::importer::tensorflow
