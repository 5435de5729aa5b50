#pragma once

#include <optional>

#include "import/onnx/call.hpp"

namespace cuboid::importer::onnx {

// ONNX's Conv with the attributes of `call`, which the quantised convolutions share.
Value convolution(Call& call, Value x, Value weights, std::optional<Value> bias);
// Likewise its AveragePool.
Value average_pool(Call& call, Value x);

}  // namespace cuboid::importer::onnx
