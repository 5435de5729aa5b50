#pragma once

#include <string>

#include "import/common/builder.hpp"
#include "import/nnunet/architecture.hpp"
#include "import/pytorch/checkpoint.hpp"

namespace cuboid::importer::nnunet {

// The logits that one fold gives for `x`; both are channels-last. Its nodes' names start with
// `prefix`. Fails unless the weights are exactly those of the architecture.
Value add_unet(Value x, const Architecture& architecture, pytorch::Checkpoint& checkpoint,
               const std::string& prefix);

}  // namespace cuboid::importer::nnunet
